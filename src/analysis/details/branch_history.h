#pragma once

#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/analysis/details/branch_tally.h"

namespace kvmprof::analysis {

// For `report --branch-history`: the way by which a sample's code was reached, as part of its
// stack.
class BranchHistory {
 public:
  explicit BranchHistory(resolve::Stacks& stacks) : stacks_(stacks) {}

  // `callers` with both ends of each branch on top, the latest innermost. A loop is there once.
  resolve::StackId add(std::span<const resolve::ResolvedBranch> branches, resolve::StackId callers);
  // " (cycles:3)", over all that was added at this frame.
  std::string remark(resolve::FrameId frame) const;

 private:
  struct End {
    BranchTally tally;
    uint64_t iterations = 0;  // that were left out after it
    uint64_t iteration_cycles = 0;
  };

  resolve::FrameId as_end(resolve::FrameId frame, resolve::FrameRole role);

  resolve::Stacks& stacks_;
  absl::flat_hash_map<resolve::FrameId, End> ends_;
};

}  // namespace kvmprof::analysis
