#include "paths.h"

#include <ranges>

#include "kvmprof/resolve/dso.h"

namespace kvmprof {

Paths::Paths(const HistogramSettings& settings, Filter& filter, Session& session)
    : by_dso_(has(settings.keys, SortKey::Dso)),
      by_symbol_(has(settings.keys, SortKey::Symbol)),
      has_graph_(settings.call_graph.layout != CallGraphSettings::Layout::None),
      filter_(filter),
      session_(session),
      steps_(session.stacks().frames.size()) {
  if (by_symbol_ || has_graph_) session.symbolizer().load_symbols();
  paths_.push_back(tops_.intern({PathId{UINT32_MAX}, {}}));
  for (const StackTop& top : session.stacks().tops.values() | std::views::drop(1)) {
    paths_.push_back(tops_.intern({path_of(top.callers), step_of(top.frame)}));
  }
}

void Paths::list_steps(PathId path, std::vector<Step>& steps) const {
  steps.clear();
  for (; path != PathId::Empty; path = tops_[path].callers) steps.push_back(tops_[path].step);
}

Step Paths::step_of(FrameId frame) {
  std::optional<Step>& step = steps_[index_of(frame)];
  if (step) return *step;
  const Dso* const dso = session_.stacks().frames[frame].dso;
  const FunctionId function =
      by_symbol_ || has_graph_ ? session_.symbolizer().site(frame).function : FunctionId{};
  const Location location{.dso = by_dso_ && dso ? dso->description().short_name : nullptr,
                          .function = by_symbol_ ? function : FunctionId{}};
  return step.emplace(Step{locations_.intern(location), has_graph_ ? function : FunctionId{},
                           filter_.selects_caller(frame)});
}

}  // namespace kvmprof
