// A stripped program whose .gopclntab is laid out as Go's runtime reads it.
#pragma once

#include "elf_image.h"

namespace kvmprof::symbols {

// Each function has 32 bytes of code.
inline std::string go_table_of(const ElfImage& image, const std::vector<std::string>& functions,
                               uint64_t text_start = ElfImage::kTextAddress) {
  std::string names;
  std::string entries;
  std::string descriptions;
  const size_t count = functions.size();
  for (size_t index = 0; index < count; ++index) {
    entries += image.number(index * 32, 4) + image.number((count * 8) + 4 + descriptions.size(), 4);
    descriptions += image.number(index * 32, 4) + image.number(names.size(), 4);
    names += functions[index] + '\0';
  }
  std::string table =
      image.number(0xffff'fff1, 4) + image.number(0, 2) + '\1' + image.number(image.word, 1);
  const uint64_t start = 8 + (8 * image.word);
  const uint64_t end = start + names.size();
  for (const uint64_t word : {count, 0UL, text_start, start, end, end, end, end})
    table += image.number(word, image.word);
  return table + names + entries + image.number(count * 32, 4) + descriptions;
}

inline std::shared_ptr<const ElfFile> go_program_with(ElfImage image, std::string table) {
  image.sections.push_back({".gopclntab", SHT_PROGBITS, 0x500000, std::move(table)});
  return ElfImage::load(image.bytes());
}

}  // namespace kvmprof::symbols
