#pragma once

#include "kvmprof/cli/options.h"
#include "kvmprof/guest/guest_unwind.h"

namespace kvmprof {

void declare_guest_unwind(Options& options, GuestUnwind& choice);

}  // namespace kvmprof
