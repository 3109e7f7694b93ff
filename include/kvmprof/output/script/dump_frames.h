#pragma once

#include <span>
#include <string>

#include "kvmprof/base/address.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/symbols/elf/symbol_table.h"

namespace kvmprof::output {

// The kernel or a module in a guest's memory dump.
struct DumpedCode {
  std::string owner;
  Range<GuestVirtual> text;
  Range<GuestVirtual> init_text;
  symbols::PlacedSymbols names;
};

// Prints a stack with `script`'s own printer, where there is no recording to take the names from.
void print_dump_frames(std::span<const uint64_t> addresses, std::span<const DumpedCode> code,
                       TextBuffer& out);

// Printable. An address that has no name is given in hexadecimal.
std::string dumped_function_name(GuestVirtual address, std::span<const DumpedCode> code);

}  // namespace kvmprof::output
