#include "details/branch_history.h"

#include <algorithm>
#include <ranges>

#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

using Branches = std::span<const resolve::ResolvedBranch>;

struct HistoryStep {
  const resolve::ResolvedBranch* branch;
  uint64_t iterations = 0;
  uint64_t iteration_cycles = 0;
};

// How many of the next branches do nothing but repeat the last steps.
size_t repeated_length(std::span<const HistoryStep> steps, Branches next) {
  const auto is_same = [](const HistoryStep& step, const resolve::ResolvedBranch& branch) {
    return step.branch->source.address == branch.source.address;
  };
  for (size_t length = 1; length <= steps.size(); ++length) {
    const size_t seen = std::min(length, next.size());
    if (std::ranges::equal(steps.last(length).first(seen), next.first(seen), is_same)) return seen;
  }
  return 0;
}

// The iterations that are left out count for the branch that led into their loop.
std::vector<HistoryStep> fold_loops(Branches branches) {
  std::vector<HistoryStep> steps;
  HistoryStep step{};
  while (!branches.empty()) {
    const size_t repeated = repeated_length(steps, branches);
    if (repeated == 0) {
      step.branch = branches.data();
      steps.push_back(std::exchange(step, {}));
    } else {
      ++step.iterations;
      for (const auto& branch : branches.first(repeated))
        step.iteration_cycles += branch.flags.cycles();
    }
    branches = branches.subspan(std::max<size_t>(repeated, 1));
  }
  return steps;
}

std::vector<std::string> describe_target(const BranchTally& tally) {
  std::vector<std::string> words;
  for (const auto& counts : {tally.directions(), tally.kinds(), tally.crossings()}) {
    for (const auto& [name, count] : counts) {
      if (name != "COND") words.emplace_back(name);
    }
  }
  if (tally.predicted < tally.count)
    words.push_back(fmt::format("predicted:{:.1f}%", percent(tally.predicted, tally.count)));
  if (const double aborted = percent(tally.aborted, tally.count); aborted >= 0.1)
    words.push_back(fmt::format("abort:{:.1f}%", aborted));
  return words;
}

}  // namespace

resolve::StackId BranchHistory::add(Branches branches, resolve::StackId callers) {
  // No CPU keeps more, and looking for loops takes quadratic time.
  constexpr size_t kMostBranches = 127;
  const std::vector<HistoryStep> steps =
      fold_loops(branches.first(std::min(branches.size(), kMostBranches)));
  for (const auto& [branch, iterations, iteration_cycles] : steps | std::views::reverse) {
    const resolve::FrameId source = as_end(branch->source.frame, resolve::FrameRole::BranchSource);
    const resolve::FrameId target = as_end(branch->target.frame, resolve::FrameRole::BranchTarget);
    ends_[target].tally.add(*branch);
    End& end = ends_[source];
    end.tally.add(*branch);
    end.iterations += iterations;
    end.iteration_cycles += iteration_cycles;
    callers = stacks_.tops.intern({stacks_.tops.intern({callers, source}), target});
  }
  return callers;
}

resolve::FrameId BranchHistory::as_end(resolve::FrameId frame, resolve::FrameRole role) {
  resolve::Frame end = stacks_.frames[frame];
  end.role = role;
  return stacks_.frames.intern(end);
}

std::string BranchHistory::remark(resolve::FrameId frame) const {
  const auto found = ends_.find(frame);
  if (found == ends_.end()) return " (calltrace)";
  const auto& [tally, iterations, iteration_cycles] = found->second;
  std::vector<std::string> words;
  if (stacks_.frames[frame].role == resolve::FrameRole::BranchTarget) {
    words = describe_target(tally);
  } else {
    if (tally.cycles >= tally.count)
      words.push_back(fmt::format("cycles:{}", tally.cycles / tally.count));
    if (iterations >= tally.count) {
      words.push_back(fmt::format("iter:{} avg_cycles:{}", iterations / tally.count,
                                  iteration_cycles / iterations));
    }
  }
  return words.empty() ? "" : fmt::format(" ({})", join(words, " "));
}

}  // namespace kvmprof::analysis
