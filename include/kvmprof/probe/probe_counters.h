#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::probe {

// The number is the VMM's pid, and the text is the cause.
inline constexpr Counter<uint64_t> kProbeDied{"probe_died"};
inline constexpr Counter<uint64_t> kVmmNotRestored{"vmm_not_restored"};
inline constexpr Counter<uint64_t> kWatcherCutShort{"watcher_cut_short"};
inline constexpr Counter<uint64_t, std::string> kWatcherFailed{"watcher_failed"};
inline constexpr Counter<uint64_t, std::string> kNoCaptureOfStacks{"no_capture_of_stacks"};
inline constexpr Counter<uint64_t, std::string> kNoCaptureOfTasks{"no_capture_of_tasks"};
inline constexpr Counter<std::string> kNoKernelForNames{"no_kernel_for_names"};
inline constexpr Counter<std::string> kNoKernelForStacks{"no_kernel_for_stacks"};
inline constexpr Counter<std::string> kVmmUnreadable{"vmm_unreadable"};
inline constexpr Counter<std::string> kNoUnwindPlan{"no_unwind_plan"};
inline constexpr Counter<> kRegistersHidden{"registers_hidden"};

}  // namespace kvmprof::probe
