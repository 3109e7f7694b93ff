// Stacks of code of which no file is at hand, only the memory in which it runs. Each walk appends
// the address at which the code was interrupted and then return addresses, while `addresses` has
// fewer than `max_frames`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "kvmprof/unwind/stack_memory.h"
#include "kvmprof/unwind/stop_reason.h"
#include "kvmprof/unwind/x86/orc_table.h"
#include "kvmprof/unwind/x86/registers.h"

namespace kvmprof::unwind {

// A whole address space, with its code.
class LiveMemory : public Memory {
 public:
  virtual bool is_code(uint64_t address) = 0;
};

StopReason walk_frame_pointers(X86Registers registers, LiveMemory& memory, size_t max_frames,
                               std::vector<uint64_t>& addresses);

// Guesses: takes each word from sp to `end` that points into code just after a call.
StopReason scan_stack(const X86Registers& registers, uint64_t end, LiveMemory& memory,
                      size_t max_frames, std::vector<uint64_t>& addresses);

// The address space of a Linux kernel.
class LinuxMemory : public LiveMemory {
 public:
  // Null for code that the kernel generated, such as BPF programs.
  virtual const OrcTable* orc_table_at(uint64_t address) const = 0;
  // Where the function around `address` is entered. Nothing for a part that was moved out of one.
  virtual std::optional<uint64_t> function_start(uint64_t address) const = 0;
};

// The code in which a kernel's stacks begin.
struct LinuxEntryCode {
  AddressRange all;      // the code between user space and a complete pt_regs
  AddressRange syscall;  // from the target of `syscall` to its sysret
  AddressRange boot;     // freed long ago, though the first idle task would return to it
};

enum class LinuxUnwind : uint8_t { Orc, FramePointers, Scan };

struct LinuxStackEnd {
  StopReason stop = StopReason::Complete;
  std::optional<X86Registers> user;  // as they were when the task entered the kernel
};

// Goes on across interrupts and exceptions, and their stacks.
LinuxStackEnd walk_linux_stack(LinuxUnwind method, const X86Registers& registers,
                               LinuxMemory& memory, const LinuxEntryCode& entry_code,
                               size_t max_frames, std::vector<uint64_t>& addresses);

}  // namespace kvmprof::unwind
