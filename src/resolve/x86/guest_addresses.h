// What an instruction's address tells about an x86 guest, in its samples and at its exits.
#pragma once

#include <optional>
#include <vector>

#include "kvmprof/base/bytes.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

namespace kvmprof::resolve {

inline bool in_upper_half(uint64_t address) { return address >> 63 != 0; }

// A 32-bit kernel has no upper half: user space ends at the gigabyte in which its text starts.
inline perfdata::CpuMode mode_by_address(uint64_t address, uint64_t kernel_text = UINT64_MAX) {
  constexpr uint64_t kGigabyte = uint64_t{1} << 30;
  const bool kernel = in_upper_half(kernel_text) ? in_upper_half(address)
                                                 : address >= align_down(kernel_text, kGigabyte);
  return kernel ? perfdata::CpuMode::GuestKernel : perfdata::CpuMode::GuestUser;
}

// Makes each kvm_exit a sample of the guest, at the instruction where it left.
class ExitSites {
 public:
  ExitSites() = default;
  explicit ExitSites(const perfdata::Metadata& metadata) {
    const perfdata::TracepointFormats formats(metadata.tracing_data);
    for (const perfdata::Event& event : metadata.events) {
      const bool is_exit = formats.name(event.attr) == "kvm:kvm_exit";
      addresses_.push_back(is_exit ? formats.field(event.attr, "guest_rip") : std::nullopt);
    }
  }

  // False for a sample of any other event, which stays as it is.
  bool move_into_guest(size_t event, perfdata::Sample& sample) const {
    if (event >= addresses_.size() || !addresses_[event]) return false;
    sample.ip = addresses_[event]->read(sample.raw).value_or(0);
    sample.mode = mode_by_address(sample.ip);  // the tracepoint does not tell the privilege level
    return true;
  }

 private:
  std::vector<std::optional<perfdata::TracepointField>> addresses_;  // by event
};

}  // namespace kvmprof::resolve
