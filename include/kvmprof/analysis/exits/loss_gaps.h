#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kvmprof/perfdata/format/sideband.h"

namespace kvmprof::analysis {

// Between these two times, records of this CPU may be missing.
struct LossGap {
  int32_t cpu = 0;
  uint64_t from = 0;
  uint64_t until = 0;
};

// Follows a recording in time order, and knows when each CPU's ring was losing records.
//
// The kernel tells of a loss only with that ring's next record. Meanwhile a thread may have gone to
// that CPU, lost an entry and an exit there, and come back. Such a gap is late: only a second
// reading, which knows it beforehand, can heed it. Our own recorder announces its gaps in time.
class LossGaps {
 public:
  explicit LossGaps(std::vector<LossGap> foreknown);

  // For each record of the rings that hold the samples.
  void on_record(const perfdata::SampleId& id) {
    Ring& ring = ring_of(id.cpu);
    ring.before_last = ring.last;
    ring.last = newest_ = id.time;
    ++ring.records;
  }
  void on_lost(const perfdata::LostRecord& lost, const perfdata::SampleId& id);
  void on_announcement(const LossGap& gap);
  void on_end();

  // Whether records may be missing between the two times: of that CPU, or else of any.
  bool interrupt(uint64_t since, uint64_t now, std::optional<int32_t> cpu) {
    for (; !foreknown_.empty() && foreknown_.back().from < now; foreknown_.pop_back())
      open(foreknown_.back());
    return since < lossy_until_ && (!cpu || since < ring_of(*cpu).lossy_until);
  }

  const std::vector<LossGap>& late() const { return late_; }

 private:
  struct Ring {
    uint64_t last = 0;
    uint64_t before_last = 0;
    uint64_t records = 0;
    uint64_t lossy_until = 0;
  };

  // The first ring stands for every CPU that no machine has, such as the -1 of a record without
  // one.
  Ring& ring_of(int32_t cpu) {
    constexpr uint32_t kMostCpus = 8192;
    const size_t index = static_cast<uint32_t>(cpu) < kMostCpus ? static_cast<size_t>(cpu) + 1 : 0;
    if (index >= rings_.size()) rings_.resize(index + 1);
    return rings_[index];
  }
  void open(const LossGap& gap);
  void discover(const LossGap& gap);

  std::vector<LossGap> foreknown_;  // the earliest last
  std::vector<LossGap> late_;
  std::vector<Ring> rings_;
  uint64_t newest_ = 0;
  uint64_t lossy_until_ = 0;
  uint64_t lost_in_passing_ = 0;
  uint64_t lost_in_all_ = 0;
  bool announced_ = false;
};

}  // namespace kvmprof::analysis
