#include "kvmprof/analysis/flame/flame_graph.h"

#include <algorithm>
#include <tuple>

#include "table/row_assigner.h"

namespace kvmprof::analysis {
namespace {

class FlameBuilder {
 public:
  FlameBuilder(const Filter& filter, resolve::SymbolStore& store) : placer_(tree_, filter, store) {}

  void add(const SampleKey& key, const Profile::Entry& entry, const Counts& tally) {
    uint32_t node = FlameTree::kRoot;
    if (key.vm()) node = placer_.place_label(node, {FlameLabel::Kind::Vm, key.vm()->label});
    node = placer_.place_command(node, key.comm(), key.vm());
    node = placer_.place_code(node, entry.frame, entry.stack);
    own_.resize(tree_.edges.size());
    own_[node] += tally;
  }

  FlameGraph finish() const { return lay_out_flame_graph(tree_, own_); }

 private:
  FlameTree tree_;
  StackPlacer placer_;
  std::vector<Counts> own_ = {Counts()};  // by node
};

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

  FlameGraph graph{.labels = tree.labels.values()};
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
  RowSelection selection(profile, settings, rows, filter, store);
  FlameBuilder builder(filter, store);
  profile.for_each([&](const Profile::Entry& entry, const Counts& tally) {
    if (entry.event == event && selection.holds(entry)) {
      builder.add(profile.key(entry.key), entry, tally);
    }
  });
  return builder.finish();
}

FlameGraph build_flame_graph(const Profile& profile, size_t event, const Filter& filter,
                             resolve::SymbolStore& store) {
  FlameBuilder builder(filter, store);
  profile.for_each([&](const Profile::Entry& entry, const Counts& tally) {
    if (entry.event == event && entry.selected) builder.add(profile.key(entry.key), entry, tally);
  });
  return builder.finish();
}

}  // namespace kvmprof::analysis
