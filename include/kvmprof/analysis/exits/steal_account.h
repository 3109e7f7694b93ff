#pragma once

#include <map>
#include <optional>
#include <span>

#include "kvmprof/analysis/exits/vm_steal.h"

namespace kvmprof::analysis {

// A part of a vCPU's wait in which one taker had the CPU.
struct VcpuWait {
  int32_t tid = 0;
  int32_t cpu = -1;
  uint64_t from = 0;
  uint64_t until = 0;
  Taker taker;
};

// Adds up one VM's steal by taker.
//
// No event tells that a cgroup is throttled: its vCPUs just wait, while others run or the CPU
// idles. So the waits of a VM with a quota are kept until its next counters, which tell for how
// long it was throttled.
class StealAccount {
 public:
  // Only time within `spans` counts. They must outlive the account.
  explicit StealAccount(std::span<const perfdata::TimeSpan> spans) : spans_(spans) {}

  void add(const VcpuWait& wait);
  // Waits that go on must have been added up to `time`.
  void add(const perfdata::VmCounters& counters, uint64_t time);
  bool has_quota() const { return last_ && !last_->quotas.empty(); }

  // With `is_over`, no counters will come for the waits that are kept.
  std::vector<StolenTime> takers(bool is_over) const;
  const VmmStrain& usage() const { return usage_; }
  // Forgets the results, but not what is kept.
  void start_over();

 private:
  struct Throttling {
    uint64_t time = 0;
    uint64_t periods = 0;
  };
  using Totals = std::map<Taker, uint64_t>;

  void book(const VcpuWait& wait, const Taker& taker, Totals& totals) const;
  void note_usage(const perfdata::VmCounters& counters, uint64_t time);
  Throttling throttling_since_last(const perfdata::VmCounters::Quota& quota) const;

  std::span<const perfdata::TimeSpan> spans_;
  Totals totals_;
  std::vector<VcpuWait> kept_;
  std::optional<perfdata::VmCounters> last_;
  uint64_t last_time_ = 0;
  std::map<std::string, uint64_t> unspent_;  // by cgroup: throttled time whose wait was not over
  bool was_throttled_ = false;               // before the last counters
  VmmStrain usage_;
};

}  // namespace kvmprof::analysis
