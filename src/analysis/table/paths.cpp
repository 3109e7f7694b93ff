#include "table/paths.h"

#include <algorithm>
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

struct UsedFrames {
  std::vector<resolve::FrameId> in_stacks;  // in order of appearance, and callers first
  std::vector<resolve::FrameId> all;
};

UsedFrames find_usage(const Profile& profile, const resolve::Stacks& stacks) {
  UsedFrames used;
  std::vector<bool> listed(stacks.frames.size());
  const auto list = [&](resolve::FrameId frame, std::vector<resolve::FrameId>& frames) {
    if (!listed[index_of(frame)]) frames.push_back(frame);
    listed[index_of(frame)] = true;
  };
  std::vector<bool> is_used(stacks.tops.size());
  profile.for_each(
      [&](const Profile::Entry& entry, const Counts&) { is_used[index_of(entry.stack)] = true; });
  const std::span<const resolve::StackTop> tops = stacks.tops.values();
  for (size_t stack = tops.size() - 1; stack > 0; --stack) {
    if (is_used[stack]) is_used[index_of(tops[stack].callers)] = true;
  }
  for (size_t stack = 1; stack < tops.size(); ++stack) {
    if (is_used[stack]) list(tops[stack].frame, used.in_stacks);
  }
  used.all = used.in_stacks;
  profile.for_each(
      [&](const Profile::Entry& entry, const Counts&) { list(entry.frame, used.all); });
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
      own_locations_(store.stacks().frames.size()) {
  if (has(settings.keys, dimensions::kParent))
    parent_pattern_.emplace("--parent", settings.parent_pattern);
  const UsedFrames used = find_usage(profile, store.stacks());
  if (naming_ != Naming::None) store.symbolizer().load_symbols(used.all, used.in_stacks);
  for (const resolve::FrameId frame : used.in_stacks) add_nodes(frame);
  paths_.intern({});
}

bool Paths::Path::operator==(const Path& other) const {
  return checksum == other.checksum && std::ranges::equal(calls(), other.calls());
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

PathId Paths::path_of(resolve::StackId stack) {
  path_.clear();
  uint64_t checksum = 0;
  store_.stacks().for_each_frame(stack, [&](resolve::FrameId frame) {
    for (const CallId call : calls_in(frame)) {
      path_.push_back(call);
      checksum = hash_of(checksum + index_of(call));
    }
  });
  if (path_.empty()) return PathId::Empty;
  if (settings_.call_graph.order == CallGraphSettings::Order::Caller) std::ranges::reverse(path_);
  const Path path{path_.data(), static_cast<uint32_t>(path_.size()),
                  static_cast<uint32_t>(checksum)};
  return paths_.intern(path, [&] {
    CallId* const kept =
        std::pmr::polymorphic_allocator<CallId>(&storage_->paths).allocate(path.size);
    std::ranges::uninitialized_copy(path_, std::span(kept, path.size));
    return Path{kept, path.size, path.checksum};
  });
}

resolve::FrameId Paths::frame_behind(resolve::StackId stack, size_t index, size_t path_size) const {
  if (settings_.call_graph.order == CallGraphSettings::Order::Caller) index = path_size - 1 - index;
  for (const resolve::Stacks& stacks = store_.stacks();; stack = stacks.tops[stack].callers) {
    const resolve::FrameId frame = stacks.tops[stack].frame;
    if (index < calls_in(frame).size()) return frame;
    index -= calls_in(frame).size();
  }
}

DistinctCalls Paths::distinct_calls() const {
  DistinctCalls distinct{.calls = {looks_.values().begin(), looks_.values().end()}};
  for (const PathNode& node : nodes_.values()) distinct.looks.push_back(node.look);
  return distinct;
}

std::span<const CallId> Paths::calls_in(resolve::FrameId frame) const {
  const Range<uint32_t> range = call_ranges_[index_of(frame)];
  return std::span(frame_calls_).subspan(range.start, range.size());
}

void Paths::add_nodes(resolve::FrameId frame) {
  Range<uint32_t>& range = call_ranges_.reach(index_of(frame));
  if (filter_.hides(frame)) return;
  range.start = static_cast<uint32_t>(frame_calls_.size());
  const std::vector<resolve::InlineFrame> levels = naming_ != Naming::None
                                                       ? store_.symbolizer().levels(frame, lines())
                                                       : std::vector<resolve::InlineFrame>(1);
  // A call graph breaks ties by the order in which the looks were first seen: from the callers on.
  for (const resolve::InlineFrame& level : levels | std::views::reverse) {
    frame_calls_.push_back(
        nodes_.intern({location_of(frame, level), look_of(frame, level),
                       is_in_zoom(frame) && filter_.selects_caller(frame, level.function),
                       is_parent(level.function)}));
  }
  std::reverse(frame_calls_.begin() + range.start, frame_calls_.end());
  range.end = static_cast<uint32_t>(frame_calls_.size());
}

LocationId Paths::location_of(resolve::FrameId frame, const resolve::InlineFrame& level) {
  const SourceCode code{dso_of(frame), level.function,
                        naming_ == Naming::Lines ? position_of(frame, level) : Position(),
                        store_.stacks().frames[frame]};
  Location location;
  for (const SortKey key : settings_.keys) {
    if (key.dimension->locate) (*key.dimension->locate)(code, location);
  }
  return id_of(location);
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
  return parents_.at(store_.symbolizer().name(looks_[parent.look].function));
}

uint32_t Paths::look_of(resolve::FrameId frame, const resolve::InlineFrame& level) {
  using Key = CallGraphSettings::Key;
  if (!needs_calls_) return {};
  Call call{.function = level.function};
  if (settings_.call_graph.key != Key::Function) call.position = position_of(frame, level);
  if (settings_.call_graph.key == Key::Address) {
    call.dso_offset = store_.stacks().frames[frame].dso_offset;
    call.remark = profile_.remark(frame);
  }
  return looks_.intern(call);
}

Position Paths::position_of(resolve::FrameId frame, const resolve::InlineFrame& level) {
  return {level.file, level.file ? level.line : store_.symbolizer().site(frame).offset};
}

}  // namespace kvmprof::analysis
