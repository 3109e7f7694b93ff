#include "kvmprof/analysis/details/branch_tally.h"

namespace kvmprof::analysis {
namespace {

std::vector<BranchTally::Named> without_zeros(std::vector<BranchTally::Named> counts) {
  std::erase_if(counts, [](const BranchTally::Named& named) { return named.second == 0; });
  return counts;
}

}  // namespace

void BranchTally::add(const resolve::ResolvedBranch& branch) {
  ++count;
  predicted += branch.flags.predicted() ? 1U : 0U;
  aborted += branch.flags.aborted() ? 1U : 0U;
  cycles += branch.flags.cycles();
  const size_t kind = branch.flags.kind();
  if (kind == PERF_BR_UNKNOWN || branch.source.address == 0) return;
  ++classified;
  ++by_kind[kind];
  if (kind == PERF_BR_COND && branch.target.address > branch.source.address) ++forward;
  const uint64_t changed_bits = branch.source.address ^ branch.target.address;
  if (changed_bits >> 21 != 0) {
    ++across_huge_pages;
  } else if (changed_bits >> 12 != 0) {
    ++across_pages;
  }
}

std::vector<BranchTally::Named> BranchTally::directions() const {
  return without_zeros({{"COND_FWD", forward}, {"COND_BWD", by_kind[PERF_BR_COND] - forward}});
}

std::vector<BranchTally::Named> BranchTally::crossings() const {
  return without_zeros({{"CROSS_4K", across_pages}, {"CROSS_2M", across_huge_pages}});
}

std::vector<BranchTally::Named> BranchTally::kinds() const {
  std::vector<Named> counts;
  counts.reserve(by_kind.size());
  for (size_t kind = 0; kind < by_kind.size(); ++kind)
    counts.emplace_back(perfdata::kBranchKinds[kind], by_kind[kind]);
  return without_zeros(std::move(counts));
}

}  // namespace kvmprof::analysis
