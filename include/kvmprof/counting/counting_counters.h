#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::counting {

inline constexpr Counter<> kCpusIgnored{"cpus_ignored"};
inline constexpr Counter<> kWatchdogHoldsACounter{"watchdog_holds_a_counter"};
// With the events' names.
inline constexpr Counter<std::string> kSidesNotApart{"sides_not_apart"};
// With the event's name, and the kernel's answer.
inline constexpr Counter<std::string, std::string> kEventNotSupported{"event_not_supported"};
inline constexpr Counter<> kKvmCountersOutOfReach{"kvm_counters_out_of_reach"};
// With the VM's name.
inline constexpr Counter<std::string> kVmEndedWhileCounted{"vm_ended_while_counted"};
inline constexpr Counter<std::string, std::string> kVmNotCounted{"vm_not_counted"};

}  // namespace kvmprof::counting
