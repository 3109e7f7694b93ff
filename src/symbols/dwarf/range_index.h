#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kvmprof/base/address.h"

namespace kvmprof::symbols {

// Finds the range around an address. Where ranges overlap, that with the highest value wins.
class RangeIndex {
 public:
  struct Entry {
    AddressRange range;
    uint64_t value = 0;
  };

  RangeIndex() = default;
  explicit RangeIndex(std::vector<Entry> entries);

  std::optional<uint64_t> find(uint64_t address) const;

 private:
  static constexpr uint64_t kGap = UINT64_MAX;

  // A piece ends where the next one starts.
  struct Piece {
    uint64_t start;
    uint64_t value;
  };

  std::vector<Piece> pieces_;
};

}  // namespace kvmprof::symbols
