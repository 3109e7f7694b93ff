#pragma once

#include <cstdint>
#include <string_view>

namespace kvmprof::kvm {

struct ProcessStat {
  int parent = 0;
  bool forked_without_exec = false;
  uint64_t guest_ticks = 0;
};

// The text of /proc/PID/stat. What it lacks is zero.
ProcessStat parse_process_stat(std::string_view text);

}  // namespace kvmprof::kvm
