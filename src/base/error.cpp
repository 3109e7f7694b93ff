#include "kvmprof/base/error.h"

#include <system_error>

namespace kvmprof::inline base {

std::string errno_text(int code) { return std::generic_category().message(code); }

}  // namespace kvmprof::inline base
