// What an address alone tells about the code of an x86 guest.
#pragma once

#include "kvmprof/base/address.h"
#include "kvmprof/perfdata/format/perf_record.h"

namespace kvmprof::resolve {

inline bool in_upper_half(uint64_t address) { return address >> 63 != 0; }

// A 32-bit kernel has no upper half: user space ends at the gigabyte in which its text starts.
inline perfdata::CpuMode mode_by_address(uint64_t address, uint64_t kernel_text = UINT64_MAX) {
  constexpr uint64_t kGigabyte = uint64_t{1} << 30;
  const bool kernel = in_upper_half(kernel_text) ? in_upper_half(address)
                                                 : address >= align_down(kernel_text, kGigabyte);
  return kernel ? perfdata::CpuMode::GuestKernel : perfdata::CpuMode::GuestUser;
}

}  // namespace kvmprof::resolve
