#include "kvmprof/analysis/exits/loss_gaps.h"

#include <algorithm>
#include <functional>

namespace kvmprof::analysis {
namespace {

// Old kernels date a LOST record just after the record that it came with.
constexpr uint64_t kLostRecordLagNs = 5000;
// Fewer records cannot have filled even a ring of one page.
constexpr uint64_t kRecordsInSmallestRing = 16;

}  // namespace

LossGaps::LossGaps(std::vector<LossGap> foreknown) : foreknown_(std::move(foreknown)) {
  std::ranges::sort(foreknown_, std::greater(), &LossGap::from);
}

void LossGaps::on_lost(const perfdata::LostRecord& lost, const perfdata::SampleId& id) {
  (lost.only_samples ? lost_in_all_ : lost_in_passing_) += lost.count;
  if (lost.only_samples || announced_) return;
  const Ring& ring = ring_of(id.cpu);
  const bool came_with_last = id.time - ring.last < kLostRecordLagNs;
  discover({id.cpu, came_with_last ? ring.before_last : ring.last, id.time});
}

void LossGaps::on_announcement(const LossGap& gap) {
  announced_ = true;
  open(gap);
}

// perf ends with a total. What no LOST record told of was lost after some ring's last record.
void LossGaps::on_end() {
  if (lost_in_all_ <= lost_in_passing_) return;
  for (size_t index = 0; index < rings_.size(); ++index) {
    if (rings_[index].records < kRecordsInSmallestRing) continue;
    discover({static_cast<int32_t>(index) - 1, rings_[index].last, UINT64_MAX});
  }
}

void LossGaps::discover(const LossGap& gap) {
  if (gap.from < newest_) late_.push_back(gap);
  open(gap);
}

void LossGaps::open(const LossGap& gap) {
  Ring& ring = ring_of(gap.cpu);
  ring.lossy_until = std::max(ring.lossy_until, gap.until);
  lossy_until_ = std::max(lossy_until_, gap.until);
}

}  // namespace kvmprof::analysis
