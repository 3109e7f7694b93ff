#pragma once

#include <cstdint>
#include <vector>

#include "kvmprof/base/lazy.h"
#include "kvmprof/symbols/elf/elf_symbols.h"
#include "kvmprof/symbols/elf/function_bounds.h"

#include "elf/unwind_search_table.h"

namespace kvmprof::symbols {

// Tells how far the code of a symbol without a size can reach. Reads nothing until it is asked.
class UnsizedCode {
 public:
  // In a stripped file, the code after a symbol may be that of a function whose name is gone.
  enum class Names : uint8_t { OfAllFunctions, OfSomeFunctions };

  // `marks` are the addresses of symbols that name nothing, such as hidden labels.
  UnsizedCode(const ElfFile& file, const CodeReader& read_code, Names names,
              std::vector<uint64_t> marks);

  // `room` reaches from the symbol to the end of its section.
  uint64_t end_of(AddressRange room);

 private:
  uint64_t next_unwind_entry(uint64_t address) const;

  const ElfFile& file_;
  const CodeReader& read_code_;
  Names names_;
  std::vector<uint64_t> marks_;
  Lazy<UnwindSearchTable> search_table_;
  Lazy<FunctionBounds> functions_{[this] { return FunctionBounds(file_); }};
  uint64_t instructions_left_ = uint64_t{1} << 20;
};

}  // namespace kvmprof::symbols
