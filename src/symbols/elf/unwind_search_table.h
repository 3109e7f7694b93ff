#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/base/address.h"
#include "kvmprof/base/bytes.h"

namespace kvmprof::symbols {

// An .eh_frame_hdr in the one form that linkers write. Any other has no rows.
class UnwindSearchTable {
 public:
  struct Row {
    uint64_t function;
    uint64_t entry;  // in .eh_frame
  };

  UnwindSearchTable(const ByteReader& bytes, ElfAddress address)
      : bytes_(bytes), address_(address.value) {
    constexpr std::string_view kVersionAndEncodings = "\x01\x1b\x03\x3b";
    if (as_text(bytes.at(0).bytes(4)) != kVersionAndEncodings) return;
    ByteReader rows = bytes.at(8);
    const uint32_t count = rows.u32();
    size_ = rows.checked_count(count, kRowSize);
  }

  size_t size() const { return size_; }
  uint64_t eh_frame() const { return address_at(4) + 4; }

  // By rising function.
  Row operator[](size_t index) const {
    const size_t position = kHeaderSize + (index * kRowSize);
    return {address_at(position), address_at(position + 4)};
  }

  // Of the first function that begins after `address`.
  std::optional<uint64_t> next_start(uint64_t address) const {
    size_t low = 0;
    for (size_t high = size_; low < high;) {
      const size_t middle = low + ((high - low) / 2);
      if ((*this)[middle].function <= address) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low < size_ ? std::optional((*this)[low].function) : std::nullopt;
  }

 private:
  static constexpr size_t kHeaderSize = 12;
  static constexpr size_t kRowSize = 8;

  uint64_t address_at(size_t position) const {
    return address_ + static_cast<uint64_t>(bytes_.at(position).i32());
  }

  ByteReader bytes_;
  uint64_t address_;
  size_t size_ = 0;
};

}  // namespace kvmprof::symbols
