#include "kvmprof/analysis/flame/flame_tree.h"

#include <numeric>
#include <ranges>

#include <fmt/core.h>

namespace kvmprof::analysis {

std::string FlameLabel::caption() const {
  if (kind == Kind::Vm) return fmt::format("VM {}", name);
  if (kind == Kind::Inlined) return fmt::format("{} (inlined)", name);
  if (kind == Kind::Unnamed && !name.starts_with('[')) return fmt::format("[{}]", name);
  return std::string(name);
}

FlameTree::Families FlameTree::families() const {
  const auto count = static_cast<uint32_t>(edges.size());
  Families families{std::vector<uint32_t>(count + 1), std::vector<uint32_t>(count - 1)};
  for (uint32_t node = 1; node < count; ++node) ++families.starts[edges[node].parent];
  std::partial_sum(families.starts.begin(), families.starts.end(), families.starts.begin());
  for (uint32_t node = count - 1; node != kRoot; --node) {
    families.children[--families.starts[edges[node].parent]] = node;
  }
  return families;
}

StackPlacer::StackPlacer(FlameTree& tree, const Filter& filter, resolve::SymbolStore& store,
                         Rename rename)
    : tree_(tree),
      filter_(filter),
      store_(store),
      stacks_(store.stacks()),
      rename_(std::move(rename)),
      placements_(stacks_.tops.size()) {}

uint32_t StackPlacer::place_label(uint32_t base, const FlameLabel& label) {
  return tree_.edges.intern({base, intern(label)});
}

uint32_t StackPlacer::place_levels(uint32_t base, const StackLevels& levels, const SampleKey& key,
                                   Name place) {
  for (const Dimension* const level : levels) {
    if (const uint64_t id = key[*level]; id != 0)
      base = place_label(base, {FlameLabel::Kind::Level, level->level_name(id), place});
  }
  return base;
}

uint32_t StackPlacer::place_command(uint32_t base, Name comm, const resolve::RecordedVm* vm) {
  if (!comm) return base;
  if (!vm) comm = store_.comm_history().in_hindsight(comm);
  return place_label(base, {FlameLabel::Kind::Command, *comm});
}

uint32_t StackPlacer::place_code(uint32_t base, resolve::FrameId frame, resolve::StackId stack,
                                 bool waits) {
  if (waits) {
    base = place_label(base, {.kind = FlameLabel::Kind::Level, .name = "[waiting]", .waits = true});
  }
  if (stack == resolve::StackId::Empty) return descend(base, frame, waits);
  for (; stack != resolve::StackId::Empty && placements_[index_of(stack)].base != base;
       stack = stacks_.tops[stack].callers) {
    unplaced_.push_back(stack);
  }
  uint32_t node = stack == resolve::StackId::Empty ? base : placements_[index_of(stack)].node;
  for (; !unplaced_.empty(); unplaced_.pop_back()) {
    node = descend(node, stacks_.tops[unplaced_.back()].frame, waits);
    placements_[index_of(unplaced_.back())] = {base, node};
  }
  return node;
}

uint32_t StackPlacer::descend(uint32_t node, resolve::FrameId frame, bool waits) {
  if (filter_.hides(frame)) return node;
  std::vector<Range<uint32_t>>& ranges = label_ranges_[waits ? 1 : 0];
  if (ranges.empty()) ranges.resize(stacks_.frames.size());
  Range<uint32_t>& range = ranges[index_of(frame)];
  if (range.empty()) {
    range.start = static_cast<uint32_t>(frame_labels_.size());
    const std::vector<resolve::InlineFrame> levels =
        store_.symbolizer().levels(frame, resolve::Lines::Skip);
    for (const resolve::InlineFrame& level : levels | std::views::reverse)
      frame_labels_.push_back(label_id_of(level.function, waits));
    range.end = static_cast<uint32_t>(frame_labels_.size());
  }
  for (const uint32_t label : std::span(frame_labels_).subspan(range.start, range.size())) {
    node = tree_.edges.intern({node, label});
  }
  return node;
}

uint32_t StackPlacer::intern(const FlameLabel& label) {
  return tree_.labels.intern(rename_ ? rename_(label) : label);
}

uint32_t StackPlacer::label_id_of(resolve::FunctionId function, bool waits) {
  uint32_t& id = function_labels_[waits ? 1 : 0].reach(index_of(function));
  if (id == 0) {
    FlameLabel label = label_of(function);
    label.waits = waits;
    id = intern(label);
  }
  return id;
}

FlameLabel StackPlacer::label_of(resolve::FunctionId id) {
  using Kind = FlameLabel::Kind;
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  const resolve::Function& function = symbolizer.function(id);
  if (!function.has_label()) {
    return {Kind::Unnamed, function.dso ? std::string_view(*function.dso) : "[unknown]",
            function.dso, function.mode};
  }
  return {function.inlined ? Kind::Inlined : Kind::Function, symbolizer.name(id), function.dso,
          function.mode};
}

}  // namespace kvmprof::analysis
