#pragma once

#include <elfutils/libdwfl.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "kvmprof/symbols/elf/elf_file.h"

#include "dwarf/line_table.h"
#include "dwarf/range_index.h"
#include "dwarf/split_search.h"

namespace kvmprof::symbols {

// libdw, opened on one file for its units and lines. For one thread at a time.
class DwarfFile {
 public:
  // `shared` is the file that dwz made, already checked, or null. `search` found `file`, or is
  // null. `shift` turns the file's addresses into the program's.
  DwarfFile(const ElfFile& file, const ElfFile* shared, const FileSearch* search, uint64_t shift);

  // Null when the DWARF is missing or damaged.
  Dwarf* handle() const { return dwarf_; }

  // The address by which DWARF knows that place, when it holds code.
  std::optional<uint64_t> address_of(ElfAddress address) const;
  // False for code that the linker dropped, whose DWARF stays behind with an address such as zero.
  bool is_code(uint64_t address) const { return code_.find(address).has_value(); }

  // What `die` covers, in dropped code too. `split` is the split unit that it is in, if any.
  std::vector<AddressRange> ranges_of(Dwarf_Die& die, const SplitUnit* split = nullptr);

  // Read when first asked for.
  const LineTable& lines_of(Dwarf_Die unit);

  // Where the functions of `unit` are if it is a skeleton. Otherwise null, and when they are
  // missing.
  std::unique_ptr<SplitUnit> split_unit_of(Dwarf_Die& unit);

 private:
  struct DwarfHandle {
    DwarfHandle() = default;
    explicit DwarfHandle(const ElfFile& original);

    std::shared_ptr<const ElfFile> file;
    CHandle<Dwarf, dwarf_end> dwarf;
  };

  void open_relocatable(const ElfFile& file);
  ByteReader table(std::string_view stem) const;

  SplitSearch split_search_;
  DwarfHandle shared_;
  DwarfHandle linked_;
  ByteBuffer relocated_image_;
  CHandle<Dwfl, dwfl_end> relocated_;
  Dwarf* dwarf_ = nullptr;
  uint64_t origin_;  // what turns an address of the program into one of the DWARF
  RangeIndex code_;
  std::map<Dwarf_Off, LineTable> line_tables_;  // by their unit
  // Any number of entries may name one long list of ranges.
  uint64_t ranges_left_;
};

}  // namespace kvmprof::symbols
