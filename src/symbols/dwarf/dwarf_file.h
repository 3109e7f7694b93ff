#pragma once

#include <elfutils/libdwfl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kvmprof/symbols/elf/elf_file.h"

#include "dwarf/range_index.h"

namespace kvmprof::symbols {

enum class SplitDwarf : uint8_t { Skip, Open };

// libdw, opened on one file for its units and lines. For one thread at a time.
class DwarfFile {
 public:
  // `shared` is the file that dwz made, already checked, or null.
  DwarfFile(const ElfFile& file, const ElfFile* shared, SplitDwarf split);

  // Null when the DWARF is missing or damaged.
  Dwarf* handle() const { return dwarf_; }

  // The address by which DWARF knows that place, when it holds code.
  std::optional<uint64_t> address_of(ElfAddress address) const;
  // False for code that the linker dropped, whose DWARF stays behind with an address such as zero.
  bool is_code(uint64_t address) const { return code_.find(address).has_value(); }

  // What `die` covers, in dropped code too.
  std::vector<AddressRange> ranges_of(Dwarf_Die& die);

  // The entry that has the functions of `unit` as its children: with split DWARF, in a .dwo file.
  Dwarf_Die contents_of(Dwarf_Die unit) const;

 private:
  struct DwarfHandle {
    DwarfHandle() = default;
    explicit DwarfHandle(const ElfFile& original);

    std::shared_ptr<const ElfFile> file;
    CHandle<Dwarf, dwarf_end> dwarf;
  };

  void open_relocatable(const ElfFile& file);
  bool may_open_dwo(Dwarf_Die& skeleton) const;

  SplitDwarf split_;
  DwarfHandle shared_;
  DwarfHandle linked_;
  std::string relocated_image_;
  CHandle<Dwfl, dwfl_end> relocated_;
  Dwarf* dwarf_ = nullptr;
  uint64_t origin_ = 0;
  RangeIndex code_;
  // Any number of entries may name one long list of ranges.
  uint64_t ranges_left_;
};

}  // namespace kvmprof::symbols
