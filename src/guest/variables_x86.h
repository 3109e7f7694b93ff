// Without CONFIG_KALLSYMS_ALL no variable has a symbol, so these look for them in code that uses
// them.
#pragma once

#include <optional>

#include "kvmprof/guest/linux_kernel.h"

namespace kvmprof {

std::optional<GuestVirtual> find_jiffies(const LinuxKernel& kernel);
// The head of the list of modules.
std::optional<GuestVirtual> find_module_list(const LinuxKernel& kernel);

}  // namespace kvmprof
