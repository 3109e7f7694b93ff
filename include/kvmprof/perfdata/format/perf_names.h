// The names that perf gives to kernels, modules, JIT code and nameless threads, in files and output.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kvmprof::perfdata {

constexpr const char* kHostKernelName = "[kernel.kallsyms]";
constexpr const char* kGuestKernelName = "[guest.kernel.kallsyms]";
constexpr const char* kJitName = "[JIT]";

// For a kernel that is bound to the VMM with this pid, rather than offered to every guest.
std::string bound_kernel_name(int32_t pid);
std::string jit_name(int32_t pid);
std::string nameless_comm(int32_t tid);

// These two take the path in a kernel's map record.
bool is_kernel_image(std::string_view path);
// "kvm_amd" for "[kvm_amd]" or ".../kvm-amd.ko.xz"; empty for what is no module.
std::string module_name(std::string_view path);

}  // namespace kvmprof::perfdata
