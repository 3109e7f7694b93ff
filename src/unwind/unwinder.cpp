#include "kvmprof/unwind/unwinder.h"

#include "kvmprof/base/error.h"

#include "builtin_unwinder.h"

namespace kvmprof {

std::unique_ptr<Unwinder> make_unwinder(UnwinderKind kind) {
  if (kind == UnwinderKind::Libunwind) fail("this kvmprof was built without libunwind");
  return std::make_unique<BuiltinUnwinder>();
}

}  // namespace kvmprof
