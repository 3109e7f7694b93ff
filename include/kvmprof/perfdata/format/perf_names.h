// perf's names for kernels, modules, JIT code and nameless threads, in files and in output.
#pragma once

#include <array>
#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>

#include "kvmprof/base/choices.h"

namespace kvmprof::perfdata {

constexpr const char* kHostKernelName = "[kernel.kallsyms]";
constexpr const char* kGuestKernelName = "[guest.kernel.kallsyms]";
constexpr const char* kJitName = "[JIT]";

// For a kernel that is bound to the VMM with this pid, rather than offered to every guest.
std::string bound_kernel_name(int32_t pid);
std::string jit_name(int32_t pid);
std::string nameless_comm(int32_t tid);

// `path` is that of a kernel's map record.
bool is_kernel_image(std::string_view path);
// "kvm_amd" for "[kvm_amd]" or ".../kvm-amd.ko.xz"; empty for what is no module.
std::string module_name(std::string_view path);

// A clock's first name is the one that a header shows.
inline constexpr auto kClocks = std::to_array<Choice<clockid_t>>({
    {"monotonic", CLOCK_MONOTONIC},
    {"monotonic_raw", CLOCK_MONOTONIC_RAW},
    {"realtime", CLOCK_REALTIME},
    {"boottime", CLOCK_BOOTTIME},
    {"tai", CLOCK_TAI},
    {"mono", CLOCK_MONOTONIC},
    {"raw", CLOCK_MONOTONIC_RAW},
    {"real", CLOCK_REALTIME},
    {"boot", CLOCK_BOOTTIME},
});

}  // namespace kvmprof::perfdata
