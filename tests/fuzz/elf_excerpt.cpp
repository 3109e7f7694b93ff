// The input is a program. Each bit of the padding in its e_ident takes some blocks of it away.
#include "files/elf_excerpt.h"

#include <elf.h>

#include "guest/holed_file.h"
#include "target.h"

namespace kvmprof {

void try_input(Bytes input) {
  const uint32_t holes = ByteReader(input).at(EI_PAD).u32();
  const auto excerpt = guest::ElfExcerpt::make(guest::with_holes(
      input, 64, [&](uint64_t block) { return (holes >> (block % 32)) % 2 == 1; }));
  if (!excerpt) return;
  const auto again = guest::ElfExcerpt::make(
      guest::with_holes(excerpt->image, 64, [](uint64_t) { return false; }));
  const bool has_segments = ByteReader(excerpt->image)
                                .at(ByteReader(excerpt->image).at(EI_CLASS).u8() == ELFCLASS32
                                        ? offsetof(Elf32_Ehdr, e_phnum)
                                        : offsetof(Elf64_Ehdr, e_phnum))
                                .u16() > 0;
  insist(again.has_value() == has_segments, "an excerpt is an ELF file");
}

}  // namespace kvmprof
