// The registers that Linux saves on a kernel stack when it is entered or interrupted.
#pragma once

#include <optional>

#include "kvmprof/unwind/stack_memory.h"
#include "kvmprof/unwind/x86/registers.h"

namespace kvmprof::unwind {

struct SavedRegisters {
  X86Registers registers;  // in the ABI of the code that ran
  bool in_user_mode = false;
};

// Of each task, and as aligned as it is large.
constexpr uint64_t kernel_stack_size(size_t word_size) { return word_size == 8 ? 16384 : 8192; }

// Each gives nothing unless the segments that were saved are ones that Linux uses.
std::optional<SavedRegisters> read_pt_regs(Memory& memory, uint64_t address, size_t word_size);
// The five words that the processor pushes. The other registers are those of `current`.
std::optional<SavedRegisters> read_interrupt_frame(Memory& memory, uint64_t address,
                                                   const X86Registers& current);

// Where the pt_regs of user space lie, at the top of the task's stack that `sp` points into.
// Nothing on any other stack, in a kernel thread, and until all of them have been pushed.
std::optional<uint64_t> find_user_pt_regs(Memory& memory, uint64_t sp, size_t word_size);

}  // namespace kvmprof::unwind
