#pragma once

#include <optional>

#include "kvmprof/unwind/x86/registers.h"

#include "kernel/struct_reader.h"

namespace kvmprof::guest {

// Where a task that is off its CPU has left its registers. __switch_to_asm pushes those that a
// callee must save after its own return address, and keeps the stack pointer in the task.
class SwitchFrame {
 public:
  // Throws Error.
  explicit SwitchFrame(const KernelTypes& types)
      : saved_sp_(types.field("task_struct", "thread.sp")),
        bp_(types.field("inactive_task_frame", "bp")),
        return_address_(types.field("inactive_task_frame", "ret_addr")) {}

  // As they will be when the scheduler has switched back. No unwinder needs the others.
  std::optional<unwind::X86Registers> registers_of(GuestVirtual task, StructReader& reader) const {
    using unwind::X86Registers;
    X86Registers registers(reader.word_size() == 8 ? X86Registers::kAbi64 : X86Registers::kAbi32);
    const X86Registers::Abi abi = registers.abi();
    const GuestVirtual frame = reader.pointer(task, saved_sp_);
    registers.set(abi.ip, reader.value(frame, return_address_));
    registers.set(abi.bp, reader.value(frame, bp_));
    registers.set(abi.sp, frame.value + return_address_.offset + abi.word_size);
    return reader.take_ok() ? std::optional(registers) : std::nullopt;
  }

 private:
  KernelField saved_sp_;             // of task_struct
  KernelField bp_, return_address_;  // of the frame
};

}  // namespace kvmprof::guest
