#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/process_maps.h"

namespace kvmprof::kvm {

// The files in /proc/PID through which a VMM is read.
struct VmmFiles {
  int pid = 0;
  UniqueFd pagemap;
  UniqueFd memory;
};

// Guest RAM within one of the VMM's mappings. It knows which pages the VMM has, and which of them
// it shares, since a careless read would allocate the first kind and copy the second. Offsets count
// from the segment's start. Any thread may use it.
class RamSegment {
 public:
  enum class Page : uint8_t {
    Absent,
    // May be swapped out, or shared by KSM or a fork. process_vm_readv pins pages, and a pin copies
    // a shared anonymous page. /proc/PID/mem only takes a reference.
    Delicate,
    Pinnable,
  };

  // `range` is a part of `mapping`, in whole pages. While KSM runs, any page may be merged at any
  // time.
  RamSegment(std::shared_ptr<const VmmFiles> files, const ProcessMapping& mapping,
             Range<VmmAddress> range, bool ksm_runs);

  VmmAddress start() const { return range_.start; }

  // Asks the kernel only about a page that was absent the last time.
  Page page_at(uint64_t offset) const;
  // For pages that the VMM has.
  bool read_gently(uint64_t offset, MutableBytes into) const;
  // For the others: gives what the backing file has, or zeros.
  bool read_absent(uint64_t offset, MutableBytes into) const;

  // The parts of `offsets` that are in RAM now, rising.
  std::vector<AddressRange> resident(AddressRange offsets) const;
  // Also those that are swapped out, or may be in the backing file.
  std::vector<AddressRange> touched(AddressRange offsets) const;

 private:
  std::span<uint64_t> read_pagemap(uint64_t first_page, std::span<uint64_t> room) const;
  std::vector<AddressRange> pages_with(uint64_t bits, AddressRange offsets) const;

  std::shared_ptr<const VmmFiles> files_;
  Range<VmmAddress> range_;
  bool anonymous_;
  bool shared_;
  bool ksm_runs_;
  UniqueFd file_;
  uint64_t file_offset_;
  MemoryMap pages_;  // a Page for each, in memory that costs nothing until it is used
};

}  // namespace kvmprof::kvm
