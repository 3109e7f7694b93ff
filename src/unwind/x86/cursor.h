#pragma once

#include <optional>

#include <absl/functional/function_ref.h>

#include "kvmprof/unwind/cfi/call_frame_info.h"

#include "cfi/evaluator.h"

namespace kvmprof::unwind {

// A place on a stack. Each step moves it to the caller, or else says why the stack ends here.
class X86Cursor {
 public:
  using Stop = std::optional<StopReason>;

  X86Cursor(const X86Registers& registers, Memory& memory)
      : registers_(registers), evaluator_(memory), window_(memory.window()) {}

  uint64_t ip() const { return registers_.ip(); }
  // In the instruction that is under way. A call may be the last of its function.
  uint64_t address() const { return interrupted_ ? ip() : ip() - 1; }
  FramePlace place() const { return interrupted_ ? FramePlace::Interrupted : FramePlace::InCall; }

  Stop step_by_rule(const FrameRule& rule);
  // Nothing vouches for bp, so the step is taken only if it leads into code.
  Stop step_by_frame_pointer(absl::FunctionRef<bool(uint64_t)> is_code);
  // Whether no word between sp and bp leads into code. The function's return address is then not
  // among them, and a step by the frame pointer skips no caller.
  bool has_no_return_below_frame_pointer(absl::FunctionRef<bool(uint64_t)> is_code);

 private:
  Stop restore_computed(const FrameRule& rule, uint64_t cfa);
  Stop restore_saved(uint8_t number, uint64_t address, uint64_t callee_sp);
  Stop restore_beyond_window(uint8_t number, uint64_t address, uint64_t callee_sp);
  Stop check_progress(uint64_t callee_sp, bool is_signal);

  X86Registers registers_;
  Evaluator evaluator_;
  Memory::Window window_;
  bool interrupted_ = true;  // by the sample or by a signal, and so not at a call
  bool by_frame_pointer_ = false;
  bool changed_stacks_ = false;
};

}  // namespace kvmprof::unwind
