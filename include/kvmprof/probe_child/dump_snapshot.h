#pragma once

#include <span>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/guest/kernel/linux_kernel.h"
#include "kvmprof/guest/stacks/guest_unwind.h"

namespace kvmprof::probe::child {

// What take_task_snapshot() gives for a VM, for a dump that has these registers. It parses the
// guest's memory, so the caller must be confined. Throws Error.
ByteBuffer take_dump_snapshot(const std::shared_ptr<const guest::LinuxKernel>& kernel,
                              std::span<const guest::VcpuState> vcpus, guest::GuestUnwind unwind,
                              Diagnostics& diagnostics);

}  // namespace kvmprof::probe::child
