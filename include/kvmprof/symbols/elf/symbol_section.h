// The tables of an ELF file that have entries of one size: symbols and relocations.
#pragma once

#include <elf.h>

#include <cstdint>
#include <string>
#include <utility>

#include "kvmprof/base/bytes.h"
#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::symbols {

struct ElfSymbol {
  uint32_t name_offset = 0;
  uint8_t info = 0;
  uint8_t other = 0;
  uint16_t section = 0;
  uint64_t value = 0;
  uint64_t size = 0;

  unsigned type() const { return ELF64_ST_TYPE(info); }
  unsigned binding() const { return ELF64_ST_BIND(info); }
  unsigned visibility() const { return ELF64_ST_VISIBILITY(other); }
};

// The entries of .symtab or .dynsym, or none when the file lacks it. The names, which may be
// megabytes, are read when the first is asked for, and last as long as the file.
class SymbolSection {
 public:
  SymbolSection(const ElfFile& file, uint32_t section_type)
      : file_(file), wide_(file.word_size() == 8) {
    const ElfSection* const symbols = file.section_of_type(section_type);
    const ElfSection* const names = symbols != nullptr ? file.section_at(symbols->link) : nullptr;
    if (names == nullptr || names->type != SHT_STRTAB) return;
    entries_ = file.copy_of(*symbols);
    unread_names_ = names;
  }

  size_t size() const { return entries_.size() / entry_size(); }

  // All zeros, which is the undefined symbol, for an index past the end.
  ElfSymbol operator[](size_t index) const {
    ByteReader entry = ByteReader(entries_, file_.order()).at(index * entry_size());
    ElfSymbol symbol{.name_offset = entry.u32()};
    if (!wide_) read_extent(entry, symbol, 4);
    symbol.info = entry.u8();
    symbol.other = entry.u8();
    symbol.section = entry.u16();
    if (wide_) read_extent(entry, symbol, 8);
    return symbol;
  }

  std::string_view name_of(const ElfSymbol& symbol) const {
    if (unread_names_ != nullptr) names_ = file_.contents(*std::exchange(unread_names_, nullptr));
    return string_at(names_, symbol.name_offset);
  }

 private:
  static void read_extent(ByteReader& entry, ElfSymbol& symbol, size_t word_size) {
    symbol.value = entry.word(word_size);
    symbol.size = entry.word(word_size);
  }

  size_t entry_size() const { return wide_ ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym); }

  const ElfFile& file_;
  bool wide_;
  ByteBuffer entries_;
  mutable const ElfSection* unread_names_ = nullptr;
  mutable ByteReader names_;
};

struct Relocation {
  uint64_t slot = 0;
  uint64_t symbol = 0;
  uint64_t addend = 0;
};

// The entries of .rela.NAME or .rel.NAME; none when the file has neither.
class Relocations {
 public:
  Relocations(const ElfFile& file, const std::string& name)
      : word_size_(file.word_size()), order_(file.order()) {
    const ElfSection* section = file.section(".rela." + name);
    has_addends_ = section != nullptr;
    if (!has_addends_) section = file.section(".rel." + name);
    if (section != nullptr) entries_ = file.copy_of(*section);
  }

  size_t size() const { return entries_.size() / entry_size(); }

  Relocation operator[](size_t index) const {
    ByteReader entry = ByteReader(entries_, order_).at(index * entry_size());
    return {.slot = entry.word(word_size_),
            .symbol = entry.word(word_size_) >> (word_size_ == 8 ? 32 : 8),
            .addend = has_addends_ ? entry.word(word_size_) : 0};
  }

 private:
  size_t entry_size() const { return word_size_ * (has_addends_ ? 3 : 2); }

  size_t word_size_;
  std::endian order_;
  bool has_addends_;
  ByteBuffer entries_;
};

}  // namespace kvmprof::symbols
