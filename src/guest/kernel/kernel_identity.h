// Which kernel this is, read from its image.
#pragma once

#include <string>

#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

struct KernelIdentity {
  // Needs the kernel's tables, text and symbols. What cannot be told stays empty.
  static KernelIdentity of(const LinuxKernel& kernel, const PhysicalMemory& memory);

  std::string release;
  BuildId build_id;
};

}  // namespace kvmprof::guest
