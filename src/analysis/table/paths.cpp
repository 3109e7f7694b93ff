#include "table/paths.h"

#include <ranges>

#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::analysis {
namespace {

Naming naming_for(const HistogramSettings& settings, const Filter& filter) {
  const CallGraphSettings& graph = settings.call_graph;
  if (graph.key != CallGraphSettings::Key::Function) return Naming::Lines;
  const bool shows_names = graph.layout != CallGraphSettings::Layout::None || filter.needs_names();
  Naming naming = shows_names ? Naming::Symbols : Naming::None;
  for (const SortKey key : settings.keys) naming = std::max(naming, key.dimension->naming);
  return naming;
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
    : profile_(profile),
      settings_(settings),
      needs_calls_(settings.call_graph.layout != CallGraphSettings::Layout::None ||
                   has(settings.keys, dimensions::kParent)),
      naming_(naming_for(settings, filter)),
      filter_(filter),
      store_(store),
      own_locations_(store.stacks().frames.size()),
      node_ranges_(store.stacks().frames.size()) {
  if (has(settings.keys, dimensions::kParent))
    parent_pattern_.emplace("--parent", settings.parent_pattern);
  const resolve::Stacks& stacks = store.stacks();
  const UsedIds used = find_usage(profile, stacks);
  if (naming_ != Naming::None) store.symbolizer().load_symbols(used.frames);
  paths_.resize(stacks.tops.size(), tops_.intern({PathId{UINT32_MAX}, {}}));
  for (size_t stack = 1; stack < paths_.size(); ++stack) {
    if (!used.stacks[stack]) continue;
    const resolve::StackTop& top = stacks.tops[static_cast<resolve::StackId>(stack)];
    PathId path = path_of(top.callers);
    for (const PathNode& node : nodes_of(top.frame)) path = tops_.intern({path, node});
    paths_[stack] = path;
  }
  node_ranges_ = std::vector<Range<uint32_t>>();
}

LocationId Paths::location_of(resolve::FrameId frame) {
  std::optional<LocationId>& location = own_locations_[index_of(frame)];
  if (!location) {
    location =
        location_of(frame, naming_ != Naming::None ? store_.symbolizer().own_level(frame, lines())
                                                   : resolve::InlineFrame());
  }
  return *location;
}

void Paths::list_nodes(PathId path, std::vector<PathNode>& nodes) const {
  nodes.clear();
  for (; path != PathId::Empty; path = tops_[path].callers) nodes.push_back(tops_[path].node);
  if (settings_.call_graph.order == CallGraphSettings::Order::Caller) std::ranges::reverse(nodes);
}

std::span<const PathNode> Paths::nodes_of(resolve::FrameId frame) {
  Range<uint32_t>& range = node_ranges_[index_of(frame)];
  if (range.empty() && !filter_.hides(frame)) {
    range.start = static_cast<uint32_t>(nodes_.size());
    const std::vector<resolve::InlineFrame> levels =
        naming_ != Naming::None ? store_.symbolizer().levels(frame, lines())
                                : std::vector<resolve::InlineFrame>(1);
    for (const resolve::InlineFrame& level : levels | std::views::reverse) {
      nodes_.push_back({location_of(frame, level), call_of(frame, level), frame,
                        is_in_zoom(frame) && filter_.selects_caller(frame, level.function),
                        is_parent(level.function)});
    }
    range.end = static_cast<uint32_t>(nodes_.size());
  }
  return std::span(nodes_).subspan(range.start, range.size());
}

LocationId Paths::location_of(resolve::FrameId frame, const resolve::InlineFrame& level) {
  const SourceCode code{dso_of(frame), level.function,
                        naming_ == Naming::Lines ? position_of(frame, level) : Position(),
                        store_.stacks().frames[frame]};
  Location location;
  for (const SortKey key : settings_.keys) {
    if (key.dimension->locate) (*key.dimension->locate)(code, location);
  }
  return locations_.intern(location);
}

resolve::Lines Paths::lines() const {
  return naming_ == Naming::Lines ? resolve::Lines::Read : resolve::Lines::Skip;
}

bool Paths::is_parent(resolve::FunctionId function) {
  if (!parent_pattern_) return false;
  const std::string_view name = store_.symbolizer().name(function);
  if (!parent_pattern_->matches(name)) return false;
  parents_.try_emplace(name, function);
  return true;
}

Name Paths::dso_of(resolve::FrameId frame) const {
  const resolve::Dso* const dso = store_.stacks().frames[frame].dso;
  if (!dso) return nullptr;
  return (settings_.verbose ? dso->description().path : dso->description().short_name).get();
}

bool Paths::is_in_zoom(resolve::FrameId frame) const {
  return !settings_.zoom.dso || *settings_.zoom.dso == dso_text(dso_of(frame));
}

resolve::FunctionId Paths::parent_function(const PathNode& parent) const {
  return parents_.at(store_.symbolizer().name(calls_[parent.call].function));
}

CallId Paths::call_of(resolve::FrameId frame, const resolve::InlineFrame& level) {
  using Key = CallGraphSettings::Key;
  if (!needs_calls_) return {};
  Call call{.function = level.function};
  if (settings_.call_graph.key != Key::Function) call.position = position_of(frame, level);
  if (settings_.call_graph.key == Key::Address) {
    call.dso_offset = store_.stacks().frames[frame].dso_offset;
    call.remark = profile_.remark(frame);
  }
  return calls_.intern(call);
}

Position Paths::position_of(resolve::FrameId frame, const resolve::InlineFrame& level) {
  return {level.file, level.file ? level.line : store_.symbolizer().site(frame).offset};
}

}  // namespace kvmprof::analysis
