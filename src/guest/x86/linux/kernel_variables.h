// Without CONFIG_KALLSYMS_ALL no variable has a symbol, so these look for them in code that uses
// them, or by what they hold.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

std::optional<GuestVirtual> find_jiffies(const LinuxKernel& kernel);
// The head of the list of modules.
std::optional<GuestVirtual> find_module_list(const LinuxKernel& kernel);
// A bounded number of the places where the kernel's data has these bytes within a page.
std::vector<GuestVirtual> search_kernel_data(const LinuxKernel& kernel, std::string_view bytes);

}  // namespace kvmprof::guest
