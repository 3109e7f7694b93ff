// Places in x86-64 code that a few bytes give away.
#pragma once

#include <optional>
#include <vector>

#include "x86/code/code_view.h"

namespace kvmprof::unwind {

// The places in `range` at which a function could start, in their order.
std::vector<uint64_t> start_candidates(CodeView& code, AddressRange range);

enum class StartSign : uint8_t {
  None,     // the code before leads into the address, or past it
  Break,    // nothing leads there, unless a call does
  Aligned,  // the same at a multiple of 16, which may be chance
  Marked,   // and with padding or an endbr64 as well
};
StartSign start_sign_at(CodeView& code, uint64_t address);

// By how many bytes the straight code up to `address` has lowered rsp, as for a call's arguments.
int64_t pushed_before(CodeView& code, uint64_t address);

// Whether the code at `address` makes the system call that ends a signal handler.
bool is_signal_trampoline(const ProgramSections& program, ElfAddress address);

// The call that ends just before `address`, if one could.
struct PrecedingCall {
  std::optional<int32_t> distance;  // from `address` to the target of a direct one
};
std::optional<PrecedingCall> call_before(const ProgramSections& program, ElfAddress address);

}  // namespace kvmprof::unwind
