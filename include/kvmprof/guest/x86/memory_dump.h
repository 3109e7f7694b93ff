#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kvmprof/base/os/file.h"
#include "kvmprof/guest/memory/physical_memory.h"
#include "kvmprof/guest/x86/mmu/vcpu_state.h"

namespace kvmprof::guest {

// The ELF file that QEMU's dump-guest-memory writes of an x86 guest.
class MemoryDump final : public PhysicalMemory {
 public:
  // Throws Error.
  MemoryDump(UniqueFd file, const std::string& path);

  bool read_all(std::span<const Piece> pieces) const override;
  // Leaves out the holes of a sparse file.
  PhysicalRanges touched(Range<GuestPhysical> range) const override;

  const std::vector<VcpuState>& vcpus() const { return vcpus_; }

 private:
  struct Segment {
    Range<GuestPhysical> range;
    uint64_t file_offset = 0;
  };

  void drop_overlaps();
  void find_data(const Segment& segment);
  bool read_piece(Piece piece) const;

  UniqueFd file_;
  std::vector<Segment> segments_;  // by rising address
  PhysicalRanges data_;            // what is not a hole in the file
  std::vector<VcpuState> vcpus_;
};

}  // namespace kvmprof::guest
