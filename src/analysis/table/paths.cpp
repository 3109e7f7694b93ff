#include "table/paths.h"

#include <ranges>

#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::analysis {
namespace {

bool needs_lines(const HistogramSettings& settings) {
  return has(settings.keys, SortKey::Srcline) || has(settings.keys, SortKey::Srcfile) ||
         settings.call_graph.key != CallGraphSettings::Key::Function;
}

struct UsedIds {
  std::vector<bool> stacks;
  std::vector<resolve::FrameId> frames;
};

UsedIds find_usage(const Profile& profile, const resolve::Stacks& stacks) {
  UsedIds used{.stacks = std::vector<bool>(stacks.tops.size())};
  std::vector<bool> listed(stacks.frames.size());
  const auto list = [&](resolve::FrameId frame) {
    if (!listed[index_of(frame)]) used.frames.push_back(frame);
    listed[index_of(frame)] = true;
  };
  used.stacks[index_of(resolve::StackId::Empty)] = true;
  profile.for_each([&](const Profile::Entry& entry, const Counts&) {
    list(entry.frame);
    for (resolve::StackId stack = entry.stack; !used.stacks[index_of(stack)];
         stack = stacks.tops[stack].callers) {
      used.stacks[index_of(stack)] = true;
      list(stacks.tops[stack].frame);
    }
  });
  return used;
}

}  // namespace

Paths::Paths(const Profile& profile, const HistogramSettings& settings, Filter& filter,
             resolve::SymbolStore& store)
    : settings_(settings),
      needs_calls_(settings.call_graph.layout != CallGraphSettings::Layout::None ||
                   has(settings.keys, SortKey::Parent)),
      needs_names_(needs_calls_ || has(settings.keys, SortKey::Symbol) || needs_lines(settings) ||
                   filter.needs_names()),
      lines_(needs_lines(settings) ? resolve::Lines::Read : resolve::Lines::Skip),
      filter_(filter),
      store_(store),
      own_locations_(store.stacks().frames.size()),
      step_ranges_(store.stacks().frames.size()) {
  if (has(settings.keys, SortKey::Parent)) parent_pattern_.emplace(settings.parent_pattern);
  const resolve::Stacks& stacks = store.stacks();
  const UsedIds used = find_usage(profile, stacks);
  if (needs_names_) store.symbolizer().load_symbols(used.frames);
  paths_.resize(stacks.tops.size(), tops_.intern({PathId{UINT32_MAX}, {}}));
  for (size_t stack = 1; stack < paths_.size(); ++stack) {
    if (!used.stacks[stack]) continue;
    const resolve::StackTop& top = stacks.tops[static_cast<resolve::StackId>(stack)];
    PathId path = path_of(top.callers);
    for (const PathNode& step : steps_of(top.frame)) path = tops_.intern({path, step});
    paths_[stack] = path;
  }
  step_ranges_ = std::vector<Range<uint32_t>>();
}

LocationId Paths::location_of(resolve::FrameId frame) {
  std::optional<LocationId>& location = own_locations_[index_of(frame)];
  if (!location) {
    location = location_of(frame, needs_names_ ? store_.symbolizer().own_level(frame, lines_)
                                               : resolve::InlineFrame());
  }
  return *location;
}

void Paths::list_steps(PathId path, std::vector<PathNode>& steps) const {
  steps.clear();
  for (; path != PathId::Empty; path = tops_[path].callers) steps.push_back(tops_[path].step);
}

std::span<const PathNode> Paths::steps_of(resolve::FrameId frame) {
  Range<uint32_t>& range = step_ranges_[index_of(frame)];
  if (range.empty() && !filter_.hides(frame)) {
    range.start = static_cast<uint32_t>(steps_.size());
    const std::vector<resolve::InlineFrame> levels =
        needs_names_ ? store_.symbolizer().levels(frame, lines_)
                     : std::vector<resolve::InlineFrame>(1);
    for (const resolve::InlineFrame& level : levels | std::views::reverse) {
      steps_.push_back({location_of(frame, level), call_of(frame, level), frame,
                        is_in_zoom(frame) && filter_.selects_caller(frame, level.function),
                        parent_pattern_ &&
                            parent_pattern_->matches(store_.symbolizer().name(level.function))});
    }
    range.end = static_cast<uint32_t>(steps_.size());
  }
  return std::span(steps_).subspan(range.start, range.size());
}

LocationId Paths::location_of(resolve::FrameId frame, const resolve::InlineFrame& level) {
  const SortKeys& keys = settings_.keys;
  Location location;
  if (has(keys, SortKey::Dso)) location.dso = dso_of(frame);
  if (has(keys, SortKey::Srcfile)) location.file = level.file;
  if (has(keys, SortKey::Srcline)) location.position = position_of(frame, level);
  if (has(keys, SortKey::Symbol) || (has(keys, SortKey::Srcline) && !level.file)) {
    location.function = level.function;
  }
  return locations_.intern(location);
}

Name Paths::dso_of(resolve::FrameId frame) const {
  const resolve::Dso* const dso = store_.stacks().frames[frame].dso;
  if (!dso) return nullptr;
  return (settings_.verbose ? dso->description().path : dso->description().short_name).get();
}

bool Paths::is_in_zoom(resolve::FrameId frame) const {
  return !settings_.zoom.dso || *settings_.zoom.dso == dso_of(frame);
}

std::string_view Paths::name_of(CallId call) const {
  return store_.symbolizer().name(calls_[call].function);
}

CallId Paths::call_of(resolve::FrameId frame, const resolve::InlineFrame& level) {
  using Key = CallGraphSettings::Key;
  if (!needs_calls_) return {};
  Call call{.function = level.function};
  if (settings_.call_graph.key != Key::Function) call.position = position_of(frame, level);
  if (settings_.call_graph.key == Key::Address) call.dso_offset = store_.stacks().frames[frame].dso_offset;
  return calls_.intern(call);
}

Position Paths::position_of(resolve::FrameId frame, const resolve::InlineFrame& level) {
  return {level.file, level.file ? level.line : store_.symbolizer().site(frame).offset};
}

}  // namespace kvmprof::analysis
