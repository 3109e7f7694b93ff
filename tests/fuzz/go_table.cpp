// The input is a byte that chooses the ELF class and byte order, and then a .gopclntab.
#include "kvmprof/symbols/elf/elf_symbols.h"

#include "symbols/go_program.h"
#include "target.h"

namespace kvmprof {

void try_input(Bytes input) {
  using symbols::ElfImage;
  ByteReader reader(input);
  const uint8_t choice = reader.u8();
  const ElfImage image{.word = (choice & 1) != 0 ? 4U : 8U, .big_endian = (choice & 2) != 0};
  const symbols::SymbolTable table = symbols::read_elf_symbols(
      symbols::go_program_with(image, std::string(as_text(reader.rest()))));
  uint64_t covered = ElfImage::kTextAddress;
  for (const symbols::Symbol& symbol : table.symbols()) {
    insist(symbol.start() >= covered, "functions lie apart");
    insist(symbol.name().find('\xff') == std::string_view::npos, "no name has a part of a hole");
    covered = symbol.end();
  }
  insist(covered <= ElfImage::kTextAddress + ElfImage::kTextSize, "functions lie in .text");
}

}  // namespace kvmprof
