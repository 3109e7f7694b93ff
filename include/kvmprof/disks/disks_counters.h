#pragma once

#include <cstdint>
#include <string>

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::disks {

inline constexpr Counter<std::string, std::string> kOpeningDisks{"opening_disks"};
inline constexpr Counter<std::string, uint64_t, std::string> kNotOnDisks{"not_on_disks"};
inline constexpr Counter<std::string> kNoDisksNoted{"no_disks_noted"};
inline constexpr Counter<std::string, std::string> kNotedDiskGone{"noted_disk_gone"};

}  // namespace kvmprof::disks
