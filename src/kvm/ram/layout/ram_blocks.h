// Which parts of a VMM's address space may be guest RAM. Only the host's facts count here, so these
// bounds hold whatever the guest writes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/os/process_maps.h"

namespace kvmprof::kvm {

constexpr uint64_t kMiB = uint64_t{1} << 20;
constexpr uint64_t kGiB = uint64_t{1} << 30;

// Such as the registers of a PCI device that was passed through, where a read can have effects.
bool is_device_memory(const ProcessMapping& mapping);

struct RamBlock {
  Range<VmmAddress> range;
  // When the block shares its mapping and could as well lie at the other end of it: the part that
  // would then be its neighbour's.
  Range<VmmAddress> doubtful;
  bool shares_mapping = false;
};

// Gives blocks by falling address, which is the order in which mmap hands them out.
class RamBlockFinder {
 public:
  explicit RamBlockFinder(std::span<const ProcessMapping> maps);

  std::vector<RamBlock> of_size(uint64_t size) const;
  // For a VMM that does not say how much RAM it has.
  std::vector<RamBlock> of_any_size() const;
  // For each shared file that is mapped in several parts, those parts in the order of their
  // offsets.
  std::vector<std::vector<RamBlock>> parts_of_files() const;
  // Those that QEMU may have made for memory that was plugged in.
  std::vector<RamBlock> like_dimms() const;

 private:
  // Mappings that follow each other with no gap, and are all anonymous or continue one file.
  struct Run {
    std::vector<VmmAddress> edges;  // one more than there are mappings
    bool anonymous = false;
    bool guarded = false;  // an inaccessible page follows, as after each of QEMU's blocks

    Range<VmmAddress> whole() const { return {edges.front(), edges.back()}; }
  };

  std::span<const ProcessMapping> maps_;
  std::vector<Run> runs_;
};

// The mappings around `address` that hold one program's image with its bss, or else that one
// anonymous mapping. Empty for the heap and the stack.
Range<VmmAddress> image_around(std::span<const ProcessMapping> maps, VmmAddress address);

}  // namespace kvmprof::kvm
