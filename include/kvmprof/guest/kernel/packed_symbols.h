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

  // Symbols as a kernel's tables give them. A text is a type and a name.
  struct Columns {
    // The first with this name.
    std::optional<size_t> find(std::string_view name) const;

    std::vector<GuestVirtual> addresses;
    std::vector<uint32_t> starts{0};  // of each text, and then the end of the last
    std::string_view texts;
  };

  PackedSymbols() = default;
  // Leaves out those without a name, as /proc/kallsyms does.
  explicit PackedSymbols(const Columns& columns);
  explicit PackedSymbols(const std::vector<GuestSymbol>& symbols);

  size_t size() const { return count_; }
  Entry operator[](size_t index) const;
  // Of the first with this name.
  std::optional<GuestVirtual> address_of(std::string_view name) const;
  // How many lie at or below `address`. For symbols in rising order, as a kernel's are.
  size_t count_up_to(GuestVirtual address) const;
  std::vector<GuestSymbol> unpack() const;

  void deduplicate(const Deduplicator& deduplicator) { block_ = deduplicator(std::move(block_)); }

 private:
  SharedBytes block_;  // the rows, a tag for each, and the texts
  size_t count_ = 0;
  uint64_t base_ = 0;
};

}  // namespace kvmprof::guest
