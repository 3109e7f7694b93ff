#include "kvmprof/base/error.h"

#include <cstdlib>
#include <system_error>

namespace kvmprof::inline base {

std::string errno_text(int code) { return std::generic_category().message(code); }

void abort_on_bug(const char* condition, const char* file, int line) {
  fmt::print(stderr, "kvmprof: bug: {} is false at {}:{}\n", condition, file, line);
  std::abort();
}

}  // namespace kvmprof::inline base
