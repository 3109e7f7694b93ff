#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::kvm {

inline constexpr Counter<> kNoVmYet{"no_vm_yet"};
inline constexpr Counter<std::string> kVmNotHereYet{"vm_not_here_yet"};
// With RunningVms::blind_spot(), which errors quote too.
inline constexpr Counter<std::string> kVmsMayBeHidden{"vms_may_be_hidden"};
// Bytes that no layout has, and all that the guest's kernel knows of.
inline constexpr Counter<uint64_t, uint64_t> kGuestRamMissing{"guest_ram_missing"};
inline constexpr Counter<std::string> kNotConfined{"not_confined"};

}  // namespace kvmprof::kvm
