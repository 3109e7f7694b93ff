#pragma once

#include <map>
#include <optional>
#include <vector>

#include "kvmprof/kvm/stats/vm_usage.h"
#include "kvmprof/record/recorder_status.h"

#include "metrics/exposition.h"

namespace kvmprof::serve {

struct ScrapedVm {
  int pid = 0;
  SeriesLabels labels;
  std::optional<record::ProbeStatus> probe;
};

// The series of VMs. Only the VMs that a scrape asks for are read, and each is read anew.
class VmMetrics {
 public:
  explicit VmMetrics(const kvm::VmFolders& folders = {});

  // Adds nothing for a VM that has ended. `now` is on CLOCK_BOOTTIME.
  void add(const ScrapedVm& vm, uint64_t now, Exposition& out);
  // `pids` are sorted.
  void forget_all_but(std::span<const int> pids);

 private:
  struct VmLife {
    uint64_t began = 0;
    uint64_t wall_start = 0;  // taken once, since the two clocks cannot be read at one instant
    kvm::Gains holds;
    kvm::Gains held_time;
    uint64_t samples_without_stack = 0;
  };

  static void add_probe(const ScrapedVm& vm, VmLife& life, Exposition& out);

  kvm::VmUsageReader reader_;
  std::map<int, VmLife> lives_;  // by pid
};

}  // namespace kvmprof::serve
