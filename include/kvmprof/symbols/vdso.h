#pragma once

#include "kvmprof/base/bytes.h"

namespace kvmprof {

// The ELF image that the running kernel maps into this process. Empty when there is none.
Bytes own_vdso();

}  // namespace kvmprof
