#include "kvmprof/analysis/flame/flame_graph.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "table/row_assigner.h"

namespace kvmprof::analysis {
namespace {

// Gathers stacks into a tree.
class FlameBuilder {
 public:
  FlameBuilder(FlameTree& tree, const StackLevels& levels, const Filter& filter,
               resolve::SymbolStore& store)
      : levels_(levels), upper_levels_(levels_above_tower(levels)), placer_(tree, filter, store) {}

  // Returns the node at which the entry's stack ends.
  uint32_t add(const SampleKey& key, const Profile::Entry& entry, bool waits) {
    uint32_t node = FlameTree::kRoot;
    if (const resolve::RecordedVm* const tower = tower_of(levels_, key, key.vm()))
      node = placer_.place_label(node, {FlameLabel::Kind::Vm, tower->label});
    node = placer_.place_levels(node, upper_levels_, key);
    node = placer_.place_command(node, key.comm(), key.vm());
    return placer_.place_code(node, entry.frame, entry.stack, waits);
  }

 private:
  StackLevels levels_;
  StackLevels upper_levels_;
  StackPlacer placer_;
};

GrowingArray<FlameEnding> place_event(FlameTree& tree, const Profile& profile, size_t event,
                                      const StackLevels& levels, SampleSelection& samples) {
  FlameBuilder builder(tree, levels, samples.filter(), samples.store());
  GrowingArray<FlameEnding> endings;
  profile.for_each([&](const Profile::Entry& entry, const Counts& counts) {
    if (!entry.selected || samples.shown_as(entry.event) != event) return;
    endings.push_back(
        {builder.add(profile.key(entry.key), entry, samples.is_wait(entry.event)), counts});
  });
  std::ranges::sort(endings, {}, [](const FlameEnding& ending) { return ending.node; });
  return endings;
}

// Numbers a row, or in a hierarchy the rows below it. Returns the highest number plus one.
size_t number_rows(const Row& row, Paths& paths, RowAssigner& assigner) {
  if (row.below().empty()) return assigner.row_of(*row.key, paths.id_of(*row.location)) + 1;
  size_t count = 0;
  for (const Row& lower : row.below()) count = std::max(count, number_rows(lower, paths, assigner));
  return count;
}

}  // namespace

std::vector<Counts> add_up_subtrees(const FlameTree& tree, std::vector<Counts> own) {
  for (auto node = static_cast<uint32_t>(own.size() - 1); node != FlameTree::kRoot; --node) {
    own[tree.edges[node].parent] += own[node];
  }
  return own;
}

FlameGraph lay_out_flame_graph(const FlameTree& tree, const std::vector<Counts>& own) {
  const std::vector<Counts> totals = add_up_subtrees(tree, own);
  const auto rank = [&](uint32_t node) {
    return std::tuple(~totals[node].period, tree.labels[tree.edges[node].label].name, node);
  };
  FlameTree::Families families = tree.families();

  FlameGraph graph{.labels = {tree.labels.values().begin(), tree.labels.values().end()}};
  graph.nodes.reserve(totals.size());
  graph.nodes.push_back({.total = totals[FlameTree::kRoot]});
  for (uint32_t index = 0; index < graph.nodes.size(); ++index) {
    FlameNode& parent = graph.nodes[index];
    const std::span<uint32_t> children = families.children_of(parent.source);
    std::ranges::sort(children, {}, rank);
    uint64_t start = parent.start;
    parent.children.start = static_cast<uint32_t>(graph.nodes.size());
    for (const uint32_t source : children) {
      graph.nodes.push_back({.source = source,
                             .label = tree.edges[source].label,
                             .parent = index,
                             .depth = parent.depth + 1,
                             .start = start,
                             .total = totals[source],
                             .own_period = own[source].period});
      start += totals[source].period;
    }
    parent.children.end = static_cast<uint32_t>(graph.nodes.size());
  }
  return graph;
}

uint64_t FlameGraph::period_through(const std::vector<bool>& marked_labels) const {
  uint64_t period = 0;
  std::vector<bool> counted(nodes.size());
  for (size_t index = 0; index < nodes.size(); ++index) {
    const FlameNode& node = nodes[index];
    const bool counted_above = counted[node.parent];
    counted[index] = counted_above || marked_labels[node.label];
    if (counted[index] && !counted_above) period += node.total.period;
  }
  return period;
}

FlameGraph build_flame_graph(const Profile& profile, const HistogramSettings& settings,
                             size_t event, std::span<const Row* const> rows, Filter& filter,
                             resolve::SymbolStore& store) {
  // The chosen rows are numbered before any sample is assigned, and so have the lowest numbers.
  Paths paths(profile, settings, filter, store);
  RowAssigner assigner(paths);
  size_t chosen = 0;
  for (const Row* const row : rows) chosen = std::max(chosen, number_rows(*row, paths, assigner));

  const auto is_chosen = [&](const auto& assignment) { return assignment.row < chosen; };
  FlameTree tree;
  FlameBuilder builder(tree, {}, filter, store);
  std::vector<Counts> own(1);
  profile.for_each([&](const Profile::Entry& entry, const Counts& counts) {
    const auto samples = entry.event == event ? MergedSamples::of(entry, paths) : std::nullopt;
    if (!samples || std::ranges::none_of(assigner.assign(*samples), is_chosen)) return;
    const uint32_t node = builder.add(profile.key(entry.key), entry, false);
    own.resize(tree.edges.size());
    own[node] += counts;
  });
  return lay_out_flame_graph(tree, own);
}

void for_each_flame_tree(
    SampleSelection& samples, const StackLevels& levels,
    const std::function<void(size_t, const FlameTree&, std::span<const FlameEnding>)>& visit) {
  SortKeys keys{dimensions::kComm};
  for (const Dimension* const level : levels) keys.emplace_back(*level);
  const Profile profile = samples.count({.keys = keys});
  for (const size_t event : samples.events()) {
    FlameTree tree;
    visit(event, tree, place_event(tree, profile, event, levels, samples));
  }
}

}  // namespace kvmprof::analysis
