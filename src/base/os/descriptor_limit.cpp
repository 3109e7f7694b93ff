#include "kvmprof/base/os/descriptor_limit.h"

#include <sys/resource.h>

namespace kvmprof::inline base {

void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace kvmprof::inline base
