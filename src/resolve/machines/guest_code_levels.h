#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>

#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/perfdata/read/record_source.h"
#include "kvmprof/resolve/machines/address_space.h"

namespace kvmprof::resolve {

// Gives each function of a guest that runs its VMM's code one privilege level. KVM's flag is often
// stale, and such a guest's addresses tell nothing, so the function's first samples vote.
class GuestCodeLevels {
 public:
  explicit GuestCodeLevels(perfdata::RecordSource& source) : source_(source) {}

  // `upcoming` is the rest of the sample's batch.
  perfdata::CpuMode level_of(const perfdata::Sample& sample, const AddressSpace& vmm,
                             std::span<const perfdata::Record> upcoming);
  // For when a VM has ended.
  void forget(int32_t vmm_pid);

 private:
  using Place = std::pair<int32_t, uint64_t>;  // the VMM's pid, and an address

  void count_votes(std::span<const perfdata::Record> upcoming);

  perfdata::RecordSource& source_;
  bool has_counted_ = false;
  std::map<Place, int> votes_;                 // for the kernel, less those against
  std::map<Place, perfdata::CpuMode> levels_;  // by the start of a function
};

}  // namespace kvmprof::resolve
