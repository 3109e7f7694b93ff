// What is the same in every x86 guest. Each function gives nothing for any other access.
#pragma once

#include <string>
#include <string_view>

#include "kvmprof/analysis/x86/kvm_events.h"

namespace kvmprof::analysis {

// A well-known MSR, or a register of the local APIC.
std::string register_name(const GuestAccess& access);
// The interrupt controllers and the timer that KVM has built in.
std::string_view emulated_chip(const GuestAccess& access);

}  // namespace kvmprof::analysis
