#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kvmprof/base/address.h"

namespace kvmprof::symbols {

// Packed, since a kernel alone has over a hundred thousand. None is longer than 4 GiB.
class Symbol {
 public:
  Symbol(AddressRange range, std::string_view name, bool sized = false)
      : start_(range.start),
        name_(name.data()),
        size_(static_cast<uint32_t>(std::min<uint64_t>(range.size(), UINT32_MAX))),
        name_size_(name.size() & INT32_MAX),
        sized_(sized) {}

  uint64_t start() const { return start_; }
  uint64_t end() const { return start_ + size_; }
  // As the file has it: mangled, and not yet printable.
  std::string_view name() const { return {name_, name_size_}; }
  // A symbol without a size is a label, and reaches to the next symbol.
  bool is_sized() const { return sized_; }

 private:
  uint64_t start_;
  const char* name_;
  uint32_t size_;
  uint32_t name_size_ : 31;
  bool sized_ : 1;
};

// Sorted once and never changed, so any thread may look things up.
class SymbolTable {
 public:
  SymbolTable() = default;
  // For symbols that are sorted and lie apart already. `storage` holds their names.
  SymbolTable(std::vector<Symbol> symbols, std::shared_ptr<const void> storage)
      : symbols_(std::move(symbols)), name_storage_{std::move(storage)} {
    index_blocks();
  }

  // The innermost symbol around `address`, or null. It is an element of symbols().
  const Symbol* find(uint64_t address) const;
  // By rising start. One may lie inside another.
  std::span<const Symbol> symbols() const { return symbols_; }

 private:
  friend class SymbolTableBuilder;

  // Where a symbol goes on after the end of one that lies inside it.
  struct Resumption {
    uint64_t address;
    size_t symbol;
  };

  void find_resumptions();
  void index_blocks();
  // Not before the first symbol. The last block has no end.
  size_t block_of(uint64_t address) const {
    return std::min((address - symbols_.front().start()) >> block_bits_, block_starts_.size() - 2);
  }

  std::vector<Symbol> symbols_;
  // For each block of addresses, and for the end, how many symbols start before it. This spares a
  // search its first dozen steps, most of which miss the cache.
  std::vector<uint32_t> block_starts_;
  unsigned block_bits_ = 0;
  std::vector<Resumption> resumptions_;
  std::vector<std::shared_ptr<const void>> name_storage_;
};

// From the least to the most preferred, among names for one address.
enum class Binding : uint8_t { Weak, Local, Global };

// Takes symbols in any order, and is fastest when they come sorted. Names are not copied.
// Of several names for one address it keeps the one that perf shows. That depends on the order in
// which they were added, so add them in the order of their file.
class SymbolTableBuilder {
 public:
  void reserve(size_t count);

  // The table keeps `storage` alive, so names may point into it.
  void keep_alive(std::shared_ptr<const void> storage);
  // The same for a text, such as that of a whole file. Returns where it now lies.
  std::string_view keep(std::string text);

  void add(uint64_t start, uint64_t size, std::string_view name, Binding binding);
  // The symbol reaches to the next one, but not beyond `limit`: the end of its section.
  // One that lies inside a sized symbol is dropped.
  void add_unsized(uint64_t start, uint64_t limit, std::string_view name, Binding binding);

  SymbolTable build() &&;

 private:
  class NameJudge;

  // Of the sorted symbols from `first` to before `end`, which share their start.
  size_t choose_alias(size_t first, size_t end, NameJudge& judge) const;

  // Side by side; the end of an unsized symbol is its limit.
  std::vector<Symbol> symbols_;
  std::vector<Binding> bindings_;
  std::vector<std::shared_ptr<const void>> name_storage_;
};

class Binary;

// A table, and where it lies: an address there is `shift` more than the table says, modulo 2^64.
struct PlacedSymbols {
  std::shared_ptr<const SymbolTable> table;  // none when there are no names
  uint64_t shift = 0;
  // The vmlinux or module that the table was read from, if any. It has the table's addresses.
  std::shared_ptr<const Binary> binary;
};

}  // namespace kvmprof::symbols
