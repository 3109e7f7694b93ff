#pragma once

#include "kvmprof/guest/devices/resource_trees.h"
#include "kvmprof/perfdata/extensions/extension.h"

#include "records/record_outlet.h"

namespace kvmprof::probe::child {

// Sends a guest's ports and device memory to the recorder, and again when they have changed.
class DeviceWatch {
 public:
  DeviceWatch(int vmm, RecordOutlet outlet) : vmm_(vmm), outlet_(std::move(outlet)) {}

  // `kernel` is null while none runs.
  void poll(const std::shared_ptr<const guest::LinuxKernel>& kernel, uint64_t now) {
    if (kernel != kernel_) {
      kernel_ = kernel;
      trees_ = kernel ? std::optional(guest::ResourceTrees(kernel)) : std::nullopt;
    } else if (now < next_reading_) {
      return;
    }
    next_reading_ = now + kReadingIntervalNs;
    std::optional<guest::ResourceTrees::Listing> listing;
    // A second reading gets past a change that spoiled the first.
    for (int tries = 0; trees_ && !listing && tries < 2; ++tries) listing = trees_->read();
    if (!listing) listing.emplace();
    if (*listing == sent_) return;
    sent_ = std::move(*listing);
    send_extension(
        perfdata::GuestResources{vmm_, entries_of(sent_.ports), entries_of(sent_.memory)}, now,
        outlet_);
  }

 private:
  static constexpr uint64_t kReadingIntervalNs = 1'000'000'000;

  static std::vector<perfdata::GuestResources::Entry> entries_of(
      const std::vector<guest::KernelResource>& resources) {
    std::vector<perfdata::GuestResources::Entry> entries;
    entries.reserve(resources.size());
    for (const auto& [first, last, name] : resources) entries.push_back({first, last, name});
    return entries;
  }

  int vmm_;
  RecordOutlet outlet_;
  std::shared_ptr<const guest::LinuxKernel> kernel_;
  std::optional<guest::ResourceTrees> trees_;
  guest::ResourceTrees::Listing sent_;
  uint64_t next_reading_ = 0;
};

}  // namespace kvmprof::probe::child
