// What `why` finds of one VM. Times are nanoseconds, and texts are printable.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "kvmprof/analysis/exits/vcpu_activity.h"
#include "kvmprof/analysis/exits/vm_steal.h"

namespace kvmprof::analysis {

struct TimedName {
  std::string name;
  uint64_t time = 0;
};

// What a guest's task waits for, as far as its state and stack tell.
enum class WaitKind : uint8_t {
  Vcpu,
  HostPage,  // KVM has told the guest to run another task until the host has the page
  Disk,
  KernelLock,
  Uninterruptible,
  FileLock,
  ProgramLock,
  PipeReader,
  SocketReader,
  // A task that only waits for work may look like one of these three.
  PipeWriter,
  Futex,
  Stopped,
  Work,  // or a time, a child or a signal
};

constexpr bool may_be_normal(WaitKind kind) { return kind >= WaitKind::PipeWriter; }

// In each list, the largest comes first.
struct Cause {
  struct Steal {
    std::vector<StolenTime> takers;
  };
  struct Quota {
    QuotaUse use;
  };
  struct Exits {
    std::string reason;  // empty for all that are too small to tell apart
    std::string device;  // empty without an access, and for several
    uint64_t count = 0;
    uint64_t in_vmm = 0;
    std::vector<TimedName> commands;  // as far as they are certain
  };
  // On a CPU and outside the guest, where no exits tell what for.
  struct Host {};
  // Outside the guest, without an exit that ended.
  struct Absence {
    size_t unseen_vcpus = 0;  // which neither entered the guest nor were halted
  };
  struct Memory {
    uint64_t faults = 0;
    uint64_t major_faults = 0;  // of the VMM; those that KVM resolves asynchronously are missing
    int64_t swap_growth = 0;    // bytes
  };
  struct Code {
    std::string command;  // empty for tasks that are unknown, or too small to tell apart
    int32_t pid = -1;     // of the process that ran most under that name
    std::vector<TimedName> functions;
  };
  struct Wait {
    WaitKind kind = WaitKind::Work;
    std::string command;  // the three are those of the longest wait
    int32_t pid = -1;
    char state = 0;
    size_t tasks = 0;
    bool has_run = false;
    std::vector<std::string> kernel_stack;  // of the longest wait, innermost first
    std::vector<std::string> user_stack;
  };

  uint64_t time = 0;  // summed over the vCPUs, or for a wait over the tasks
  std::variant<Steal, Quota, Exits, Absence, Memory, Code, Wait, Host> what;
};

// What the recording cannot tell, so that no cause of that kind could be found. Without exits, a
// vCPU's times are the scheduler's: Handling is all its time on a CPU outside the guest, and Halted
// is any sleep.
enum class Unmeasured : uint8_t { Takers, VmmTime, Code, Waits, LostTime, Exits };

struct Diagnosis {
  struct Vcpu {
    int32_t index = 0;
    std::array<uint64_t, kVcpuPhases> by_phase{};

    uint64_t time() const;
  };

  uint64_t time_in(VcpuPhase phase) const;
  uint64_t vcpu_time() const;
  bool lacks(Unmeasured what) const;
  bool matters(const Cause& cause) const;
  // Keeps the causes that matter, in their order.
  void add(Cause cause);

  std::string vm;
  int32_t vmm = 0;
  std::string times;  // as --time gave them, if it did
  uint64_t duration = 0;
  std::vector<Vcpu> vcpus;
  size_t unseen_vcpus = 0;
  std::vector<Cause> causes;  // largest first, but waits that may be normal last
  std::vector<Unmeasured> unmeasured;
  uint64_t taken_by_kvmprof = 0;  // as holds and as steal
  uint64_t swapped_bytes = 0;
  size_t resting_tasks = 0;  // that only waited for work
};

}  // namespace kvmprof::analysis
