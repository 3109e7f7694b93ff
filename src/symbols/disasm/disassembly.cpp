#include "kvmprof/symbols/disasm/disassembly.h"

#include <elf.h>

#include <map>

#include <fmt/core.h>

#include "kvmprof/base/text.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/symbol_section.h"

#include "x86/decoder.h"

namespace kvmprof::symbols {
namespace {

// Empty when `address` is in no section of code.
Bytes code_from(const ElfFile& file, ElfAddress address) {
  const bool relocatable = file.type() == ET_REL;
  for (const ElfSection& section : file.sections()) {
    if (relocatable ? section.name != ".text" : (section.flags & SHF_EXECINSTR) == 0) continue;
    const AddressRange extent = range_of(relocatable ? 0 : section.address.value, section.size);
    if (extent.contains(address.value)) {
      return file.contents(section).at(address.value - extent.start).rest();
    }
  }
  return {};
}

// The operands that the loader of a module fills in, each with the symbol that it takes, if any.
using RelocatedOperands = std::map<uint64_t, std::string_view>;

RelocatedOperands read_relocations(const ElfFile& file) {
  if (file.type() != ET_REL) return {};
  const SymbolSection symbols(file, SHT_SYMTAB);
  const Relocations entries(file, "text");
  RelocatedOperands relocations;
  for (size_t index = 0; index < entries.size(); ++index)
    relocations[entries[index].slot] = symbols.name_of(symbols[entries[index].symbol]);
  return relocations;
}

std::string bracketed(const std::string& name) {
  return name.empty() ? name : fmt::format(" <{}>", name);
}

std::string describe_targets(const x86::DecodedInstruction& decoded, ElfAddress address,
                             const RelocatedOperands& relocations, const TargetNamer& name_target) {
  const auto relocation = relocations.lower_bound(address.value);
  if (relocation != relocations.end() && relocation->first - address.value < decoded.size) {
    return relocation->second.empty() ? ""
                                      : fmt::format("        # {}", printable(relocation->second));
  }
  if (decoded.branch_target) return bracketed(name_target(ElfAddress(*decoded.branch_target)));
  if (!decoded.data_target) return {};
  return fmt::format("        # {:x}{}", *decoded.data_target,
                     bracketed(name_target(ElfAddress(*decoded.data_target))));
}

}  // namespace

bool can_disassemble(const ElfFile& file) { return x86::InstructionDecoder::knows(file.machine()); }

std::vector<Instruction> disassemble(const ElfFile& file, Range<ElfAddress> range,
                                     AssemblySyntax syntax, const TargetNamer& name_target) {
  const x86::InstructionDecoder decoder(file.machine(), syntax);
  const RelocatedOperands relocations = read_relocations(file);
  std::vector<Instruction> instructions;
  Bytes code = code_from(file, range.start);
  for (ElfAddress address = range.start; range.contains(address) && !code.empty();) {
    const x86::DecodedInstruction decoded = decoder.decode(code, address.value);
    instructions.push_back(
        {address, code.first(decoded.size),
         decoded.text + describe_targets(decoded, address, relocations, name_target),
         decoded.branches});
    code = code.subspan(decoded.size);
    address = address + decoded.size;
  }
  return instructions;
}

std::string disassemble_one(Bytes code, uint64_t address, bool is_64_bit) {
  const x86::InstructionDecoder decoder(is_64_bit ? EM_X86_64 : EM_386, AssemblySyntax::Att);
  return decoder.decode(code, address).text;
}

}  // namespace kvmprof::symbols
