#pragma once

#include "kvmprof/base/error.h"

namespace kvmprof::kvm {

// The VMM's memory may not be read, or the VMM is gone: asking again is of no use.
class VmmUnreadable : public Error {
 public:
  using Error::Error;
};

// Throws VmmUnreadable unless we have ptrace rights over the process. It reads nothing.
void check_vmm_access(int pid);

// Whether the host is merging equal pages.
bool ksm_runs();

}  // namespace kvmprof::kvm
