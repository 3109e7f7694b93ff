#pragma once

#include "kvmprof/cli/parse/options.h"
#include "kvmprof/guest/stacks/guest_unwind.h"

namespace kvmprof {

void declare_guest_unwind(Options& options, GuestUnwind& choice);

}  // namespace kvmprof
