#pragma once

#include <span>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/bytes.h"

namespace kvmprof::guest {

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
  // The parts that the guest has ever touched, by rising address: all that a search may read.
  virtual std::vector<Range<GuestPhysical>> touched() const = 0;

  bool read(GuestPhysical address, MutableBytes into) const {
    const Piece piece{address, into};
    return read_all({&piece, 1});
  }
};

}  // namespace kvmprof::guest
