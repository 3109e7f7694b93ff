#pragma once

#include <memory>

#include "kvmprof/unwind/unwinder.h"

namespace kvmprof::unwind {

// The second opinion, for x86-64 code with CFI. Fails when libunwind is not installed.
std::unique_ptr<Unwinder> make_libunwind_unwinder();

}  // namespace kvmprof::unwind
