#pragma once

#include <chrono>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/kvm/discover/vm_helpers.h"
#include "kvmprof/perfdata/extensions/extension.h"

#include "steal/scheduler_events.h"

namespace kvmprof::record {

// Tells from /proc whose a host thread is. That touches no VM.
class TakerNames {
 public:
  // Lacks the vCPU and the CPU.
  perfdata::CpuTaken of(const HostThread& thread);

 private:
  struct Known {
    HostThread thread;
    perfdata::CpuTaken taken;
  };

  perfdata::CpuTaken look_up(const HostThread& thread);
  const perfdata::CpuTaken& process(int32_t pid, std::string_view name_if_gone);

  absl::flat_hash_map<int32_t, Known> threads_;
  absl::flat_hash_map<int32_t, perfdata::CpuTaken> processes_;
  std::optional<kvm::VmHelpers> helpers_;
  std::chrono::steady_clock::time_point expiry_;
};

}  // namespace kvmprof::record
