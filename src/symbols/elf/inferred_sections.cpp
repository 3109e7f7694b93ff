#include "elf/inferred_sections.h"

#include <elf.h>

#include <algorithm>
#include <map>
#include <utility>

#include "elf/unwind_search_table.h"

namespace kvmprof::symbols {
namespace {

// Segments may overlap, and each is read whole.
constexpr size_t kMaxInferredSegments = 16;

class SectionFinder {
 public:
  SectionFinder(const ElfFile& file, uint32_t first_index)
      : file_(file), word_(file.word_size()), first_index_(first_index) {}

  std::vector<ElfSection> find(AddressRange dynamic, AddressRange search_table) && {
    for (const ElfSegment& segment : file_.segments()) {
      if (sections_.size() == kMaxInferredSegments) break;
      ElfSection& section = add(segment.executable ? ".text" : ".data", SHT_PROGBITS,
                                segment.address.value, segment.file_size);
      if (segment.executable) section.flags |= SHF_EXECINSTR;
    }
    add_unwind_tables(search_table);
    add_dynamic_tables(dynamic);
    return std::move(sections_);
  }

 private:
  // Cut to the segment that it starts in.
  AddressRange offsets_of(uint64_t address, uint64_t size) const {
    for (const ElfSegment& segment : file_.segments()) {
      const uint64_t distance = address - segment.address.value;
      if (distance >= segment.file_size) continue;
      return range_of(segment.offset.value + distance,
                      std::min(size, segment.file_size - distance));
    }
    return {};
  }

  ByteBuffer bytes_at(uint64_t address, uint64_t size) const {
    const AddressRange offsets = offsets_of(address, size);
    return file_.copy_of(FileOffset(offsets.start), offsets.size());
  }

  uint32_t number_at(uint64_t address) const {
    return ByteReader(bytes_at(address, 4), file_.order()).u32();
  }

  uint32_t next_index() const { return first_index_ + static_cast<uint32_t>(sections_.size()); }

  ElfSection& add(std::string_view name, uint32_t type, uint64_t address, uint64_t size) {
    const AddressRange offsets = offsets_of(address, size);
    return sections_.emplace_back(ElfSection{.name = name,
                                             .index = next_index(),
                                             .type = type,
                                             .flags = SHF_ALLOC,
                                             .address = ElfAddress(address),
                                             .offset = offsets.start,
                                             .size = offsets.size()});
  }

  void add_unwind_tables(AddressRange header) {
    const ByteBuffer bytes = bytes_at(header.start, header.size());
    const UnwindSearchTable table(ByteReader(bytes, file_.order()), ElfAddress(header.start));
    if (table.size() == 0) return;
    uint64_t last = 0;
    for (size_t index = 0; index < table.size(); ++index) last = std::max(last, table[index].entry);
    const AddressRange entries{table.eh_frame(), last + 4 + number_at(last)};
    add(".eh_frame_hdr", SHT_PROGBITS, header.start, header.size());
    add(".eh_frame", SHT_PROGBITS, entries.start, entries.size());
  }

  void add_dynamic_tables(AddressRange dynamic) {
    std::map<uint64_t, uint64_t> values;
    const ByteBuffer bytes = bytes_at(dynamic.start, dynamic.size());
    for (ByteReader entries(bytes, file_.order()); !entries.at_end();) {
      const uint64_t tag = entries.word(word_);
      if (tag == DT_NULL) break;
      values[tag] = entries.word(word_);
    }
    if (!values.contains(DT_SYMTAB) || !values.contains(DT_STRTAB)) return;
    const bool has_addends = values[DT_PLTREL] == DT_RELA;
    const uint64_t imported = count_symbols_of(add(has_addends ? ".rela.plt" : ".rel.plt",
                                                   has_addends ? SHT_RELA : SHT_REL,
                                                   values[DT_JMPREL], values[DT_PLTRELSZ]));
    add(".rela.dyn", SHT_RELA, values[DT_RELA], values[DT_RELASZ]);
    add(".got.plt", SHT_PROGBITS, values[DT_PLTGOT], word_);

    uint64_t hashed = 0;
    if (values.contains(DT_GNU_HASH)) {
      hashed = count_hashed_symbols(values[DT_GNU_HASH]);
    } else if (values.contains(DT_HASH)) {
      hashed = number_at(values[DT_HASH] + 4);
    }
    const uint32_t names = add(".dynstr", SHT_STRTAB, values[DT_STRTAB], values[DT_STRSZ]).index;
    const size_t symbol_size = word_ == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
    add(".dynsym", SHT_DYNSYM, values[DT_SYMTAB], std::max(hashed, imported) * symbol_size).link =
        names;
  }

  // The hash table of a program that exports nothing does not count its imports.
  uint64_t count_symbols_of(const ElfSection& relocations) const {
    const ByteBuffer bytes = file_.copy_of(FileOffset(relocations.offset), relocations.size);
    uint64_t count = 0;
    for (ByteReader entries(bytes, file_.order()); !entries.at_end();) {
      ByteReader entry = entries.take(word_ * (relocations.type == SHT_RELA ? 3 : 2)).at(word_);
      count = std::max(count, 1 + (entry.word(word_) >> (word_ == 8 ? 32 : 8)));
    }
    return count;
  }

  // The last symbol ends the chain that starts last.
  uint64_t count_hashed_symbols(uint64_t table) const {
    constexpr uint64_t kMaxChainLength = 4096;
    const uint64_t buckets_size = uint64_t{4} * number_at(table);
    const uint64_t first_hashed = number_at(table + 4);
    const uint64_t buckets_at = table + 16 + (word_ * number_at(table + 8));
    const ByteBuffer buckets = bytes_at(buckets_at, buckets_size);
    uint64_t count = 0;
    for (ByteReader starts(buckets, file_.order()); !starts.at_end();) {
      count = std::max<uint64_t>(count, starts.u32());
    }
    if (count < first_hashed) return first_hashed;
    const ByteBuffer chain =
        bytes_at(buckets_at + buckets_size + (4 * (count - first_hashed)), 4 * kMaxChainLength);
    for (ByteReader hashes(chain, file_.order()); !hashes.at_end();) {
      ++count;
      if (hashes.u32() % 2 == 1) return count;
    }
    return first_hashed;
  }

  const ElfFile& file_;
  size_t word_;
  uint32_t first_index_;
  std::vector<ElfSection> sections_;
};

}  // namespace

std::vector<ElfSection> infer_sections(const ElfFile& file, uint32_t first_index,
                                       AddressRange dynamic, AddressRange search_table) {
  return SectionFinder(file, first_index).find(dynamic, search_table);
}

}  // namespace kvmprof::symbols
