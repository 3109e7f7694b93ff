#include "x86/exit_sites.h"

#include "x86/guest_addresses.h"

namespace kvmprof::resolve {

ExitSites::ExitSites(const perfdata::Metadata& metadata) {
  const perfdata::TracepointFormats formats(metadata.tracing_data);
  for (const perfdata::Event& event : metadata.events) {
    const bool is_exit = formats.name(event.attr) == "kvm:kvm_exit";
    addresses_.push_back(is_exit ? formats.field(event.attr, "guest_rip") : std::nullopt);
  }
}

bool ExitSites::move_into_guest(size_t event, perfdata::Sample& sample) const {
  if (event >= addresses_.size() || !addresses_[event]) return false;
  sample.ip = addresses_[event]->read(sample.raw).value_or(0);
  sample.mode = mode_by_address(sample.ip);  // the tracepoint does not tell the privilege level
  return true;
}

}  // namespace kvmprof::resolve
