#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/shared_bytes.h"

namespace kvmprof::guest {

struct GuestSymbol {
  GuestVirtual address;
  char type = 0;  // the letter of nm
  std::string name;
};

// A kernel's symbols in one block of bytes, which is the same wherever KASLR has put that kernel.
class PackedSymbols {
 public:
  struct Entry {
    GuestVirtual address;
    char type = 0;
    std::string_view name;
  };

  PackedSymbols() = default;
  explicit PackedSymbols(const std::vector<GuestSymbol>& symbols);

  size_t size() const { return count_; }
  Entry operator[](size_t index) const;
  // Of the first with this name.
  std::optional<GuestVirtual> address_of(std::string_view name) const;
  std::vector<GuestSymbol> unpack() const;

  void deduplicate(const Deduplicator& deduplicator) { block_ = deduplicator(std::move(block_)); }

 private:
  SharedBytes block_;  // the rows, and then the names
  size_t count_ = 0;
  uint64_t base_ = 0;
};

}  // namespace kvmprof::guest
