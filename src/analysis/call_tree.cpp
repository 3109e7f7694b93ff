#include "kvmprof/analysis/call_tree.h"

#include <algorithm>

#include "kvmprof/base/text.h"

namespace kvmprof {
namespace {

Tally sum(std::span<const CallPath> paths) {
  Tally total;
  for (const CallPath& path : paths) total += path.tally;
  return total;
}

// Takes the calls that all paths start with off them.
std::span<const CallId> take_common_start(std::span<CallPath> paths) {
  std::span<const CallId> common = paths.front().calls;
  for (const CallPath& path : paths) {
    common = {common.begin(), std::ranges::mismatch(common, path.calls).in1};
  }
  for (CallPath& path : paths) path.calls = path.calls.subspan(common.size());
  return common;
}

class TreeBuilder {
 public:
  TreeBuilder(const CallGraphSettings& settings, uint64_t total_period)
      : settings_(settings), total_period_(total_period) {}

  void add_branches(CallTree& tree, std::span<CallPath> paths) const {
    const auto ended =
        std::ranges::partition(paths, [](auto& path) { return !path.calls.empty(); });
    tree.ending_here = sum(ended);
    paths = paths.first(paths.size() - ended.size());

    const auto next_call = [](const CallPath& path) { return path.calls.front(); };
    std::ranges::sort(paths, {}, next_call);
    const uint64_t least = least_period(tree);
    while (!paths.empty()) {
      const std::span<CallPath> same = {
          paths.begin(), std::ranges::upper_bound(paths, next_call(paths.front()), {}, next_call)};
      paths = paths.subspan(same.size());
      const Tally total = sum(same);
      if (total.period < least) continue;
      tree.branches.push_back({.calls = take_common_start(same), .total = total});
      add_branches(tree.branches.back(), same);
    }
    std::ranges::stable_sort(tree.branches, std::greater(),
                             [](const CallTree& branch) { return branch.total.period; });
  }

  uint64_t least_period(const CallTree& fork) const {
    const uint64_t whole = settings_.layout == CallGraphSettings::Layout::Fractal
                               ? fork.total.period - fork.ending_here.period
                               : total_period_;
    return static_cast<uint64_t>(
        std::min(static_cast<double>(whole) * settings_.threshold / 100, 1e19));
  }

 private:
  const CallGraphSettings& settings_;
  uint64_t total_period_;
};

void gather_chains(const CallTree& tree, std::vector<CallId>& calls,
                   std::vector<CallChain>& chains) {
  calls.insert(calls.end(), tree.calls.begin(), tree.calls.end());
  for (const CallTree& branch : tree.branches) gather_chains(branch, calls, chains);
  if (!calls.empty() && tree.ending_here.period > 0)
    chains.push_back({calls, tree.ending_here, tree.total});
  calls.resize(calls.size() - tree.calls.size());
}

}  // namespace

CallTree build_call_tree(std::vector<CallPath> paths, const CallGraphSettings& settings,
                         uint64_t total_period) {
  const TreeBuilder builder(settings, total_period);
  CallTree root{.total = sum(paths)};
  if (root.total.period >= builder.least_period(root)) builder.add_branches(root, paths);
  return root;
}

std::vector<CallChain> list_call_chains(const CallTree& tree, const CallGraphSettings& settings,
                                        uint64_t total_period) {
  std::vector<CallId> calls;
  std::vector<CallChain> chains;
  gather_chains(tree, calls, chains);
  std::erase_if(chains, [&](const CallChain& chain) {
    return percent(chain.tally.period, total_period) < settings.threshold;
  });
  std::ranges::stable_sort(chains, std::greater(), [](auto& chain) { return chain.tally.period; });
  if (settings.print_limit > 0) chains.resize(std::min(chains.size(), settings.print_limit));
  return chains;
}

}  // namespace kvmprof
