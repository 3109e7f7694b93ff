#include "kvmprof/resolve/store/binary_sections.h"

#include <elf.h>

#include "kvmprof/symbols/elf/debug_placement.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/function_bounds.h"
#include "kvmprof/symbols/find/copied_file.h"

namespace kvmprof::resolve {
namespace {

unwind::SectionCopy copy_section(const symbols::ElfFile* file, std::string_view name) {
  if (file == nullptr) return {};
  const symbols::ElfSection* section = file->section(name);
  if (section == nullptr && name == ".debug_frame") section = file->section(".zdebug_frame");
  if (section == nullptr) return {};
  return {section->address, file->expanded_copy_of(*section)};
}

unwind::SectionCopy copy_separate_debug_frame(const symbols::Binary& binary) {
  const symbols::ElfFile* const debug = binary.debug_file();
  unwind::SectionCopy frames = copy_section(debug, ".debug_frame");
  if (debug != nullptr && binary.program() != nullptr) {
    symbols::move_debug_frame(frames.bytes,
                              symbols::debug_shift(*binary.program(), *debug).value_or(0),
                              debug->word_size());
  }
  return frames;
}

// A program that is all Go has no .eh_frame to miss, and keeps frame pointers.
bool may_lack_tables(const symbols::ElfFile& file) {
  return file.is_excerpt() && (file.section(".eh_frame") || !file.section(".gopclntab"));
}

}  // namespace

unwind::ProgramSections sections_of(const symbols::Binary& binary) {
  const symbols::ElfFile& file = *(binary.program() ? binary.program() : binary.debug_file());
  return {.machine = file.machine(),
          .word_size = file.word_size(),
          .entry_point = file.entry_point(),
          .has_holes = may_lack_tables(file),
          .address_of = [&](FileOffset offset) { return binary.address_of(offset); },
          .section = [&](std::string_view name) { return copy_section(binary.program(), name); },
          .separate_debug_frame = [&] { return copy_separate_debug_frame(binary); },
          .read_code = [&](ElfAddress address,
                           MutableBytes into) { return binary.read_code(address, into); }};
}

unwind::ProgramSections sections_of(std::shared_ptr<const symbols::CopiedFile> generated) {
  return {.machine = EM_X86_64,
          .word_size = sizeof(uint64_t),
          .address_of = [](FileOffset offset) { return ElfAddress(offset.value); },
          .section = [](std::string_view) { return unwind::SectionCopy(); },
          .separate_debug_frame = [] { return unwind::SectionCopy(); },
          .read_code =
              [code = std::move(generated)](ElfAddress address, MutableBytes into) {
                return code->read_code(FileOffset(address.value), into);
              }};
}

}  // namespace kvmprof::resolve
