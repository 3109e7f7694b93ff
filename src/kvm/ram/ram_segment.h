#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/process_maps.h"

namespace kvmprof::kvm {

// Guest RAM within one of the VMM's mappings. It knows which pages the VMM has: reading any other
// through the VMM's page tables would allocate it. Offsets count from the segment's start.
class RamSegment {
 public:
  // `range` is a part of `mapping`, in whole pages.
  RamSegment(int pid, std::shared_ptr<const UniqueFd> pagemap, const ProcessMapping& mapping,
             Range<VmmAddress> range);

  VmmAddress start() const { return range_.start; }

  // Asks the kernel only about a page that was absent the last time. Any thread may call it.
  bool is_resident(uint64_t offset) const;
  // For a page that is not: gives what the backing file has, or zeros.
  bool read_absent(uint64_t offset, MutableBytes into) const;

  // What is resident or in the backing file, as rising offsets.
  std::vector<AddressRange> touched() const;

 private:
  uint64_t page_count() const;
  bool was_resident(uint64_t page) const;
  void refresh(uint64_t first_page, std::span<uint64_t> entries) const;
  void add_file_data(std::vector<AddressRange>& ranges) const;

  std::shared_ptr<const UniqueFd> pagemap_;
  Range<VmmAddress> range_;
  bool anonymous_;
  UniqueFd file_;
  uint64_t file_offset_;
  mutable std::vector<std::atomic<uint64_t>> resident_;  // a bit for each page
};

}  // namespace kvmprof::kvm
