// Who took a VM's CPUs, and what the host counted for it meanwhile. Times are nanoseconds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kvmprof/resolve/store/vm_lives.h"

namespace kvmprof::analysis {

enum class TakerKind : uint8_t {
  Unknown,
  Vm,  // any thread of another VM
  Process,
  KernelThread,
  Idle,  // the CPU was waking up
  Kvmprof,
  OwnThreads,  // the VM's other vCPUs, and its VMM
  Quota,       // the VM was throttled, whoever ran
};

struct Taker {
  TakerKind kind = TakerKind::Unknown;
  std::string name;  // printable: of a VM, a process, a kernel thread or a cgroup
  int32_t pid = 0;   // zero for the other kinds, and for several processes with this name

  auto operator<=>(const Taker&) const = default;
};

struct StolenTime {
  Taker taker;
  uint64_t time = 0;
};

// As the cgroup counts it, so for all of its threads and summed over the CPUs.
struct QuotaUse {
  std::string cgroup;    // printable
  uint64_t allowed = 0;  // in each period
  uint64_t period = 0;
  uint64_t throttled = 0;
  uint64_t throttled_periods = 0;
};

// Differences between the recorder's first and last look at the VMM.
struct VmmStrain {
  uint64_t time = 0;  // between the two; zero when the recording has no counters
  // Those that KVM resolves asynchronously count for a kernel worker instead.
  uint64_t minor_faults = 0;
  uint64_t major_faults = 0;
  // Bytes. The kernel does not count shared memory here, such as RAM in a memfd.
  uint64_t swapped_at_first = 0;
  uint64_t swapped_at_last = 0;
  std::vector<QuotaUse> quotas;
};

struct VmSteal {
  const resolve::RecordedVm* vm = nullptr;
  uint64_t vcpu_time = 0;          // of all its vCPUs, in all phases
  uint64_t stolen = 0;             // the sum of the takers' times
  std::vector<StolenTime> takers;  // the largest first
  VmmStrain usage;
};

}  // namespace kvmprof::analysis
