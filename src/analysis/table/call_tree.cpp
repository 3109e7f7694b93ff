#include "kvmprof/analysis/table/call_tree.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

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

  void add_branches(CallTree& tree, std::span<CallPath> paths) {
    const size_t first_fork = forks_.size();
    tree.ending_here = add_forks(paths);
    const uint64_t least = least_period(tree);
    const auto first = forks_.begin() + static_cast<ptrdiff_t>(first_fork);
    forks_.erase(std::remove_if(first, forks_.end(),
                                [&](const Fork& fork) { return fork.total.period < least; }),
                 forks_.end());
    std::ranges::sort(std::span(forks_).subspan(first_fork), {}, &Fork::call);

    gather_by_fork(paths, first_fork);
    for (size_t index = first_fork; index < forks_.size(); ++index) {
      const std::span<CallPath> same = paths.first(forks_[index].paths);
      paths = paths.subspan(same.size());
      tree.branches.push_back({.calls = take_common_start(same), .total = forks_[index].total});
      add_branches(tree.branches.back(), same);
    }
    forks_.resize(first_fork);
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
  // The paths that go on with one call.
  struct Fork {
    CallId call{};
    size_t paths = 0;
    Counts total;
  };

  // Returns the counts of the paths that have ended.
  Counts add_forks(std::span<const CallPath> paths) {
    Counts ended;
    slots_.clear();
    for (const CallPath& path : paths) {
      if (path.calls.empty()) {
        ended += path.counts;
        continue;
      }
      const auto [slot, is_new] = slots_.try_emplace(path.calls.front(), forks_.size());
      Fork& fork = is_new ? forks_.emplace_back(path.calls.front()) : forks_[slot->second];
      ++fork.paths;
      fork.total += path.counts;
    }
    return ended;
  }

  // Moves the paths of these forks to the front, in their order. Counting beats sorting here.
  void gather_by_fork(std::span<CallPath> paths, size_t first_fork) {
    slots_.clear();
    size_t count = 0;
    for (const Fork& fork : std::span(forks_).subspan(first_fork)) {
      slots_[fork.call] = std::exchange(count, count + fork.paths);
    }
    if (count == 0) return;
    if (gathered_.size() < count) gathered_.resize(count);
    for (const CallPath& path : paths) {
      const auto slot = path.calls.empty() ? slots_.end() : slots_.find(path.calls.front());
      if (slot != slots_.end()) gathered_[slot->second++] = path;
    }
    std::copy_n(gathered_.begin(), count, paths.begin());
  }

  const CallGraphSettings& settings_;
  uint64_t total_period_;
  std::vector<Fork> forks_;                    // of each level that is being built
  absl::flat_hash_map<CallId, size_t> slots_;  // sparse, since each row has a builder
  std::vector<CallPath> gathered_;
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
  TreeBuilder builder(settings, total_period);
  CallTree root;
  for (const CallPath& path : paths) root.total += path.counts;
  if (root.total.period >= builder.least_period(root)) builder.add_branches(root, paths);
  return root;
}

std::vector<CallChain> list_call_chains(const CallTree& tree, const CallGraphSettings& settings,
                                        uint64_t total_period) {
  std::vector<CallId> calls;
  std::vector<CallChain> chains;
  gather_chains(tree, calls, chains);
  std::erase_if(chains, [&](const CallChain& chain) {
    return percent(chain.counts.period, total_period) < settings.threshold;
  });
  std::ranges::stable_sort(chains, std::greater(), [](auto& chain) { return chain.counts.period; });
  if (settings.print_limit > 0) chains.resize(std::min(chains.size(), settings.print_limit));
  return chains;
}

}  // namespace kvmprof::analysis
