#pragma once

#include <optional>
#include <vector>

#include "kvmprof/perfdata/tracepoints/tracepoints.h"

#include "x86/guest_addresses.h"

namespace kvmprof::resolve {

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
