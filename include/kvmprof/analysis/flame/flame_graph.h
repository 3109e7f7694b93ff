// All stacks of a selection as one tree, from the callers down.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kvmprof/analysis/flame/flame_tree.h"
#include "kvmprof/analysis/samples/sample_selection.h"
#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/base/address.h"

namespace kvmprof::analysis {

struct FlameNode {
  uint32_t source = 0;  // in the FlameTree
  uint32_t label = 0;
  uint32_t parent = 0;
  uint32_t depth = 0;
  Range<uint32_t> children;
  uint64_t start = 0;  // the period that lies to its left
  Counts total;
  uint64_t own_period = 0;
};

// Under the root come the VM of a guest's sample, any levels, the command if the profile has kept
// it, and the stack. The texts last as long as the store.
struct FlameGraph {
  std::vector<FlameLabel> labels;
  // The root, and then level by level from left to right. Of siblings the heaviest is first.
  std::vector<FlameNode> nodes;

  // Of the samples that pass through any node whose label is marked, each counted once.
  uint64_t period_through(const std::vector<bool>& marked_labels) const;
};

// `own` has an item for each node of the tree: the counts of the samples whose stack ends there.
std::vector<Counts> add_up_subtrees(const FlameTree& tree, std::vector<Counts> own);
FlameGraph lay_out_flame_graph(const FlameTree& tree, const std::vector<Counts>& own);

// Of the samples of `event` that count for any of `rows`, which build_tables() has made from the
// same profile and settings.
FlameGraph build_flame_graph(const Profile& profile, const HistogramSettings& settings,
                             size_t event, std::span<const Row* const> rows, Filter& filter,
                             resolve::SymbolStore& store);

// Samples whose stack ends at a node of a FlameTree.
struct FlameEnding {
  uint32_t node = 0;
  Counts counts;
};

// Runs the selection, and gives a tree for each of its events. The endings are sorted by node.
void for_each_flame_tree(
    SampleSelection& samples, const StackLevels& levels,
    const std::function<void(size_t event, const FlameTree&, std::span<const FlameEnding>)>& visit);

}  // namespace kvmprof::analysis
