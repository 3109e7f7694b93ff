#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "kvmprof/base/bytes.h"

namespace kvmprof::symbols {

// An ELF section of strings, such as .strtab.
class StringTable {
 public:
  explicit StringTable(ByteReader bytes) : bytes_(bytes) {}

  // Empty for an offset outside the table.
  std::string_view at(uint64_t offset) const {
    ByteReader text = bytes_.at(offset);
    return text.padded_string(std::min(text.remaining(), kMaxLength));
  }

 private:
  // Longer ones are cut, or a table without NULs would be scanned to its end for each symbol.
  static constexpr size_t kMaxLength = size_t{32} << 10;

  ByteReader bytes_;
};

}  // namespace kvmprof::symbols
