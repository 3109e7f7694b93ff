#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::kvm {

inline constexpr Counter<> kNoVmYet{"no_vm_yet"};
// With RunningVms::blind_spot(), which errors quote too.
inline constexpr Counter<std::string> kVmsMayBeHidden{"vms_may_be_hidden"};

}  // namespace kvmprof::kvm
