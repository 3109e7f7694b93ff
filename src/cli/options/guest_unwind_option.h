#pragma once

#include "kvmprof/cli/parse/options.h"
#include "kvmprof/guest/stacks/guest_unwind.h"

namespace kvmprof::cli {

void declare_guest_unwind(Options& options, guest::GuestUnwind& choice);

}  // namespace kvmprof::cli
