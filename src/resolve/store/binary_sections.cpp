#include "kvmprof/resolve/store/binary_sections.h"

#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::resolve {
namespace {

unwind::SectionCopy copy_section(const symbols::ElfFile* file, std::string_view name) {
  if (file == nullptr) return {};
  const symbols::ElfSection* section = file->section(name);
  if (section == nullptr && name == ".debug_frame") section = file->section(".zdebug_frame");
  if (section == nullptr) return {};
  return {section->address, file->expanded_copy_of(*section)};
}

}  // namespace

unwind::ProgramSections sections_of(const symbols::Binary& binary) {
  const symbols::ElfFile& file = *(binary.program() ? binary.program() : binary.debug_file());
  return {
      .machine = file.machine(),
      .word_size = file.word_size(),
      .entry_point = file.entry_point(),
      .address_of = [&](FileOffset offset) { return binary.address_of(offset); },
      .section = [&](std::string_view name) { return copy_section(binary.program(), name); },
      .separate_debug_frame = [&] { return copy_section(binary.debug_file(), ".debug_frame"); }};
}

}  // namespace kvmprof::resolve
