#pragma once

#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "kvmprof/resolve/surroundings.h"

namespace kvmprof::analysis {

// Sums up branches.
struct BranchTally {
  using Named = std::pair<std::string_view, uint64_t>;

  void add(const resolve::ResolvedBranch& branch);
  // Under perf's names, and without those that never occurred. All are of the `classified`.
  std::vector<Named> directions() const;
  std::vector<Named> crossings() const;
  std::vector<Named> kinds() const;

  uint64_t count = 0;
  uint64_t predicted = 0;
  uint64_t aborted = 0;
  uint64_t cycles = 0;
  uint64_t classified = 0;  // whose kind was recorded
  uint64_t forward = 0;     // of the conditional ones
  uint64_t across_pages = 0;
  uint64_t across_huge_pages = 0;
  std::array<uint64_t, perfdata::kBranchKinds.size()> by_kind{};
};

}  // namespace kvmprof::analysis
