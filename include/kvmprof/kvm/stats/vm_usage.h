// What each VM has used since it started, from counters that the kernel keeps anyway.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvmprof/kvm/discover/vm_helpers.h"
#include "kvmprof/kvm/stats/gains.h"
#include "kvmprof/kvm/stats/kvm_statistics.h"
#include "kvmprof/kvm/stats/vcpu_times.h"

namespace kvmprof::kvm {

// Times are in nanoseconds. Nothing but `vcpus` ever falls.
struct VmUsage {
  uint64_t began = 0;                       // the VMM, on CLOCK_BOOTTIME
  size_t vcpus = 0;                         // that have a thread now
  std::optional<VcpuTimeSplit> vcpu_times;  // nothing until a vCPU's thread is known
  uint64_t other_threads_time = 0;          // of the VMM; known with `vcpu_times`
  uint64_t helpers_time = 0;
  uint64_t minor_faults = 0;
  uint64_t major_faults = 0;
  std::map<std::string, Gains, std::less<>> statistics;  // those of KVM's that could be read
};

// Keeps what it has found out about each VM, so that a reading opens only the files with figures.
class VmUsageReader {
 public:
  // `statistics` are KVM's names.
  explicit VmUsageReader(std::vector<std::string> statistics, const VmFolders& folders = {})
      : statistics_(std::move(statistics)), folders_(folders), kvm_(folders) {}

  // Nothing when the VM is gone. `now` is on CLOCK_BOOTTIME.
  std::optional<VmUsage> read(const Vm& vm, uint64_t now);
  // `pids` are sorted.
  void forget_all_but(std::span<const int> pids);

 private:
  struct VcpuThread {
    uint64_t began = 0;
    VcpuTimeAccount account;
  };

  struct Followed {
    VmUsage usage;
    std::map<int, VcpuThread> vcpu_threads;  // by tid
    VcpuTimeSplit of_ended_threads;
    std::map<int, Gains> helpers;  // by pid
    std::vector<std::string> kvm_folders;
    // The last search for its vCPUs' threads.
    uint64_t threads_then = 0;
    bool lacks_threads = false;
    uint64_t next_search = 0;
  };

  void take_threads(const Vm& vm, Followed& followed, uint64_t now);
  void advance_vcpus(int pid, Followed& followed, uint64_t now) const;
  void advance_helpers(int pid, Followed& followed, uint64_t now);

  std::vector<std::string> statistics_;
  VmFolders folders_;
  KvmStatisticsReader kvm_;
  std::map<int, Followed> followed_;  // by pid
  VmHelpers helpers_;
  std::optional<uint64_t> last_helper_search_;
};

}  // namespace kvmprof::kvm
