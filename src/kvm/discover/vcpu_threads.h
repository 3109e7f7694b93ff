#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "kvmprof/kvm/discover/vm.h"

namespace kvmprof::kvm {

struct ProcessStat {
  int parent = 0;
  bool forked_without_exec = false;
  bool is_kernel_thread = false;
  uint64_t minor_faults = 0;
  uint64_t major_faults = 0;
  uint64_t cpu_ticks = 0;  // guest time included
  uint64_t threads = 0;
  uint64_t start_ticks = 0;
  int cpu = 0;  // where it ran last
  int real_time_priority = 0;
  uint64_t guest_ticks = 0;
};

// The text of /proc/PID/stat. What it lacks is zero.
ProcessStat parse_process_stat(std::string_view text);

uint64_t nanoseconds_of_ticks(uint64_t ticks);

// How a vCPU's descriptors and mappings are named, up to its index.
constexpr std::string_view kVcpuInode = "anon_inode:kvm-vcpu:";

// The vCPU's index for each descriptor. A VMM may hold several for one vCPU.
using VcpuDescriptors = std::map<int, int>;

// The vCPUs behind the descriptors, each with the thread that runs it where that can be told.
std::vector<Vcpu> find_vcpu_threads(int pid, const VcpuDescriptors& descriptors,
                                    const VmFolders& folders);

}  // namespace kvmprof::kvm
