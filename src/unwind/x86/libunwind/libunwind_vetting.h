// libunwind trusts the CFI that it runs: a branch can loop for ever or leave its expression, and
// INT64_MIN / -1 raises SIGFPE. So it gets only instructions that were looked over here.
#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/base/bytes.h"

namespace kvmprof::unwind {

// The last register of x86-64 that libunwind has room for. It does not check every number.
constexpr uint64_t kReturnColumn = 16;

// A bound on the work of running these call frame instructions, in bytes read. Gives nothing
// unless they are whole, known, and free of branches and divisions, which compilers do not emit.
std::optional<uint64_t> vetted_cost(Bytes instructions);

}  // namespace kvmprof::unwind
