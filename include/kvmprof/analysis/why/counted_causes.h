#pragma once

#include <map>

#include "kvmprof/analysis/exits/steal_account.h"
#include "kvmprof/analysis/samples/time_ranges.h"
#include "kvmprof/analysis/why/diagnosis.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

// For a recording without exits: what the VMs' counters gained from one reading to the next.
class CountedCauses final : public resolve::SampleSink {
 public:
  CountedCauses(const TimeRanges& times, resolve::SymbolStore& store);

  void on_extension(const perfdata::Extension& extension, uint64_t time) override;

  bool empty() const { return vms_.empty(); }
  // The vCPUs' times, and the causes outside the guest. Fails with fewer than two readings.
  Diagnosis diagnose(const resolve::RecordedVm& vm) const;

 private:
  struct Gain {
    uint64_t time = 0;
    uint64_t ran = 0;
    uint64_t in_guest = 0;
    uint64_t waited = 0;

    Diagnosis::Vcpu divide(int32_t index) const;
  };
  struct CountedVm {
    explicit CountedVm(std::span<const perfdata::TimeSpan> spans) : account(spans) {}

    StealAccount account;
    std::vector<perfdata::VmCounters::Vcpu> last;
    uint64_t last_time = 0;
    std::map<int32_t, Gain> gains;  // by vCPU
  };

  resolve::SymbolStore& store_;
  std::vector<perfdata::TimeSpan> spans_;
  std::map<resolve::RecordedVm::Rank, CountedVm> vms_;
};

}  // namespace kvmprof::analysis
