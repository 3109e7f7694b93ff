// Without CONFIG_KALLSYMS_ALL no variable has a symbol, so variables are found in code that uses
// them, in BTF, or by what they hold.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kvmprof/guest/kernel/kernel_types.h"

namespace kvmprof::guest {

std::optional<GuestVirtual> find_jiffies(const LinuxKernel& kernel);
// The head of the list of modules.
std::optional<GuestVirtual> find_module_list(const LinuxKernel& kernel);
// A bounded number of the places where the kernel's data has these bytes within a page.
std::vector<GuestVirtual> search_kernel_data(const LinuxKernel& kernel, std::string_view bytes);

// The addresses of two variables of a CPU whose per-CPU offset is zero.
struct PerCpuLayout {
  // Throws Error.
  PerCpuLayout(const LinuxKernel& kernel, const KernelTypes& types);

  GuestVirtual gdt, current_task;
};

}  // namespace kvmprof::guest
