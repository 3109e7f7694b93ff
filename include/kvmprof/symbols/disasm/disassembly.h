#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/bytes.h"
#include "kvmprof/symbols/disasm/assembly_syntax.h"

namespace kvmprof::symbols {

class ElfFile;

struct Instruction {
  ElfAddress address;
  Bytes bytes;       // valid as long as the file
  std::string text;  // printable
  bool branches = false;
};

// Gives "function+0x1f" for an address that an instruction refers to, or an empty string.
using TargetNamer = std::function<std::string(ElfAddress)>;

bool can_disassemble(const ElfFile& file);

// The instructions that begin in `range`, as far as the section of code around its start reaches.
// A byte that begins none is "(bad)". The addresses of a module count from the start of its .text.
std::vector<Instruction> disassemble(const ElfFile& file, Range<ElfAddress> range,
                                     AssemblySyntax syntax, const TargetNamer& name_target);

// The first instruction of x86 code that ran at `address`, in AT&T syntax.
std::string disassemble_one(Bytes code, uint64_t address, bool is_64_bit);

}  // namespace kvmprof::symbols
