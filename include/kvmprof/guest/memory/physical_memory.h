#pragma once

#include <span>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/bytes.h"

namespace kvmprof::guest {

using PhysicalRanges = std::vector<Range<GuestPhysical>>;
constexpr Range<GuestPhysical> kAllRam{GuestPhysical(0), GuestPhysical(UINT64_MAX)};

// A guest's RAM. An adversary may own it, and it changes while it is read. Any thread may read.
class PhysicalMemory {
 public:
  struct Piece {
    GuestPhysical address;
    MutableBytes into;
  };

  virtual ~PhysicalMemory() = default;

  // Reads all pieces in one go, where that is cheaper. False when any lies outside the RAM.
  virtual bool read_all(std::span<const Piece> pieces) const = 0;
  // The parts of `range` that the guest may ever have touched, by rising address.
  virtual PhysicalRanges touched(Range<GuestPhysical> range) const = 0;
  // Those of them that can be read without swapping anything in: all that a blind search may read.
  virtual PhysicalRanges resident(Range<GuestPhysical> range) const { return touched(range); }

  bool read(GuestPhysical address, MutableBytes into) const {
    const Piece piece{address, into};
    return read_all({&piece, 1});
  }
};

}  // namespace kvmprof::guest
