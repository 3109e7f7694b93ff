// A process that parses a guest's memory first gives up what it does not need, so that a fault in
// kvmprof, libbpf or libelf is worth little to a hostile guest.
#pragma once

#include <cstdint>

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::kvm {

// Each includes those before it.
enum class Duty : uint8_t {
  Reading,   // of files, and of the VMM's memory
  Watching,  // starts threads, and samples vCPUs
  Tracing,   // holds vCPUs
};

// For good, the calling process can then gain no privileges, run no program, start no process, use
// no network and open no file for writing. Short of Tracing it can act on no other process either;
// a filter cannot limit ptrace to the threads of one VMM. `vmm` is zero for a dump. Call this while
// there is one thread.
void confine(Duty duty, int vmm, Diagnostics& diagnostics);

}  // namespace kvmprof::kvm
