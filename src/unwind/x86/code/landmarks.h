// Places in x86-64 code that a few bytes give away.
#pragma once

#include <optional>
#include <vector>

#include "x86/code/code_view.h"

namespace kvmprof::unwind {

// The places in `range` at which a function could start, in their order. None if the code at
// both its ends is missing.
std::vector<uint64_t> start_candidates(CodeView& code, AddressRange range);

enum class StartSign : uint8_t {
  None,     // the code before leads into the address, or past it
  Break,    // nothing leads there, unless a call does
  Aligned,  // the same at a multiple of 16, which may be chance
  Marked,   // and with padding or an endbr64 as well
};
StartSign start_sign_at(CodeView& code, uint64_t address);

// Whether a function starts as those do with which gcc throws or aborts. Others' cold parts follow
// it, and so nothing behind its first call need be its own.
bool is_failure_stub(CodeView& code, uint64_t address);

// What the straight code up to an address has done to rsp.
struct LeadIn {
  int64_t pushed = 0;  // bytes, as for arguments
  // Those of them that earlier calls have left. gcc pops late, or never if an exit follows. But if
  // such a call does not return, they are not on the stack here.
  int64_t left_over = 0;
  bool has_popped = false;  // more than that, since the last call
};
LeadIn lead_in_to(CodeView& code, uint64_t address);

// Whether `address` is one of the two instructions of the system call that ends a signal handler.
bool is_in_signal_trampoline(const ProgramSections& program, ElfAddress address);

// Whether the code at `address` ends the thread with what a call has returned, as in glibc's clone.
bool is_thread_exit(const ProgramSections& program, ElfAddress address);

// The call that ends just before `address`, if one could.
struct PrecedingCall {
  std::optional<int32_t> distance;  // from `address` to the target of a direct one
};
std::optional<PrecedingCall> call_before(const ProgramSections& program, ElfAddress address);

}  // namespace kvmprof::unwind
