#include "kvmprof/unwind/unwinder.h"

#include "x86/builtin_unwinder.h"
#include "x86/libunwind/libunwind_unwinder.h"

namespace kvmprof::unwind {

std::unique_ptr<Unwinder> make_unwinder(UnwinderKind kind) {
  if (kind == UnwinderKind::Libunwind) return make_libunwind_unwinder();
  return std::make_unique<BuiltinUnwinder>();
}

}  // namespace kvmprof::unwind
