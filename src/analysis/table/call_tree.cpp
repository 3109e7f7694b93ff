#include "kvmprof/analysis/table/call_tree.h"

#include <algorithm>
#include <utility>

#include "kvmprof/base/prefetch.h"
#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

// What a branch needs to be shown.
uint64_t least_period(const CallTree& fork, const CallGraphSettings& settings,
                      uint64_t total_period) {
  const uint64_t whole = settings.layout == CallGraphSettings::Layout::Fractal
                             ? fork.total.period - fork.ending_here.period
                             : total_period;
  return static_cast<uint64_t>(
      std::min(static_cast<double>(whole) * settings.threshold / 100, 1e19));
}

void gather_chains(const CallTree& tree, std::vector<CallId>& calls,
                   std::vector<CallChain>& chains) {
  calls.insert(calls.end(), tree.calls.begin(), tree.calls.end());
  for (const CallTree& branch : tree.branches) gather_chains(branch, calls, chains);
  if (!calls.empty() && tree.ending_here.period > 0)
    chains.push_back({calls, tree.ending_here, tree.total});
  calls.resize(calls.size() - tree.calls.size());
}

}  // namespace

CallTree CallTreeBuilder::build() {
  CallTree root;
  for (const CallPath& path : paths_) root.total += path.counts;
  if (!paths_.empty() && may_have_branches(root.total.period, settings_, total_period_)) {
    fork_indexes_.resize(calls_.calls.size(), kNone);
    if (forks_taken_.size() < paths_.size()) forks_taken_.resize(paths_.size());
    add_branches(root, paths_);
  }
  paths_.clear();
  return root;
}

void CallTreeBuilder::add_branches(CallTree& tree, std::span<CallPath> paths) {
  tree.ending_here = find_forks(paths);
  const uint64_t least = least_period(tree, settings_, total_period_);
  std::vector<Fork> shown;
  std::ranges::copy_if(forks_, std::back_inserter(shown),
                       [&](const Fork& fork) { return fork.total.period >= least; });
  if (shown.empty()) return;
  std::ranges::sort(shown, [](const Fork& one, const Fork& other) {
    return std::pair(other.total.period, one.look) < std::pair(one.total.period, other.look);
  });

  gather_by_fork(paths, shown);
  for (const Fork& fork : shown) {
    const std::span<CallPath> same = paths.first(fork.paths);
    paths = paths.subspan(same.size());
    tree.branches.push_back({.calls = take_common_start(same), .total = fork.total});
    add_branches(tree.branches.back(), same);
  }
}

// Returns the counts of the paths that have ended.
Counts CallTreeBuilder::find_forks(std::span<const CallPath> paths) {
  constexpr size_t kFetchedAhead = 16;
  for (const Fork& fork : forks_) fork_indexes_[fork.look] = kNone;
  forks_.clear();
  Counts ended;
  for (size_t index = 0; index < paths.size(); ++index) {
    if (index + kFetchedAhead < paths.size())
      prefetch_line(paths[index + kFetchedAhead].calls.data());
    const CallPath& path = paths[index];
    if (path.calls.empty()) {
      ended += path.counts;
      forks_taken_[index] = kNone;
      continue;
    }
    const uint32_t look = calls_.look_of(path.calls.front());
    uint32_t& taken = fork_indexes_[look];
    if (taken == kNone) {
      taken = static_cast<uint32_t>(forks_.size());
      forks_.push_back({.look = look});
    }
    ++forks_[taken].paths;
    forks_[taken].total += path.counts;
    forks_taken_[index] = taken;
  }
  return ended;
}

// Moves the paths of these forks to the front, in their order. Counting beats sorting here.
void CallTreeBuilder::gather_by_fork(std::span<CallPath> paths, std::span<const Fork> shown) {
  uint32_t count = 0;
  for (const Fork& fork : shown)
    forks_[fork_indexes_[fork.look]].place = std::exchange(count, count + fork.paths);
  // The heaviest fork is gathered in place, since its paths only move forward.
  const uint32_t in_place = shown.front().paths;
  if (gathered_.size() < count - in_place) gathered_.resize(count - in_place);
  for (size_t index = 0; index < paths.size(); ++index) {
    if (forks_taken_[index] == kNone) continue;
    uint32_t& place = forks_[forks_taken_[index]].place;
    if (place == kNone) continue;
    (place < in_place ? paths[place] : gathered_[place - in_place]) = paths[index];
    ++place;
  }
  std::copy_n(gathered_.begin(), count - in_place, paths.begin() + in_place);
}

// Takes the calls that all paths start with off them. The first is known to be one.
std::span<const CallId> CallTreeBuilder::take_common_start(std::span<CallPath> paths) const {
  const auto look_alike = [&](CallId one, CallId other) {
    return one == other || calls_.look_of(one) == calls_.look_of(other);
  };
  std::span<const CallId> common = paths.front().calls;
  for (const CallPath& path : paths) {
    if (common.size() == 1) break;
    common = {common.begin(), std::ranges::mismatch(common, path.calls, look_alike).in1};
  }
  for (CallPath& path : paths) path.calls = path.calls.subspan(common.size());
  return common;
}

bool may_have_branches(uint64_t period, const CallGraphSettings& settings, uint64_t total_period) {
  return period >= least_period({.total = {.period = period}}, settings, total_period);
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
