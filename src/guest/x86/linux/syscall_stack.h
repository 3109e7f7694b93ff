#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/guest/x86/mmu/vcpu_state.h"
#include "kvmprof/unwind/stack_memory.h"

namespace kvmprof::guest {

// The user's stack pointer, for a vCPU that is changing page tables on its way into or out of a
// 64-bit system call. The pointer is then neither in its register nor in pt_regs.
std::optional<uint64_t> find_parked_user_sp(unwind::Memory& kernel, const VcpuState& vcpu);

}  // namespace kvmprof::guest
