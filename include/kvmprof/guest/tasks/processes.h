#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

struct GuestThread {
  int32_t tid = 0;
  char state = '?';  // the letter of /proc/PID/stat
  std::string comm;
};

// Numbers are those of the guest's first namespaces.
struct GuestProcess {
  GuestThread leader;
  int32_t parent = 0;
  uint32_t user = 0;  // the effective one
  uint32_t thread_count = 0;
  std::string command_line;          // empty for a kernel thread, and when it is not in RAM
  std::vector<GuestThread> threads;  // with the leader, by rising tid
};

enum class CommandLines : uint8_t {
  Start,  // the first page's worth of the arguments
  Whole,  // as /proc/PID/cmdline has them, and ending in "..." where the rest cannot be read
};

// By rising pid. The guest runs on meanwhile. Throws Error when its kernel does not tell of them.
std::vector<GuestProcess> read_guest_processes(const LinuxKernel& kernel, Diagnostics& diagnostics,
                                               CommandLines lines = CommandLines::Start);

}  // namespace kvmprof::guest
