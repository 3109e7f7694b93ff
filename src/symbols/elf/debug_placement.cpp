#include "kvmprof/symbols/elf/debug_placement.h"

#include <elf.h>

#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/symbols/elf/symbol_section.h"

namespace kvmprof::symbols {
namespace {

AddressRange first_code_segment(const ElfFile& file) {
  const auto found = std::ranges::find(file.segments(), true, &ElfSegment::executable);
  return found != file.segments().end() ? range_of(found->address.value, found->file_size)
                                        : AddressRange();
}

bool is_global_function(const ElfSymbol& symbol) {
  return symbol.type() == STT_FUNC && symbol.binding() == STB_GLOBAL && symbol.section != SHN_UNDEF;
}

// A few of the functions that the program names, with their addresses.
absl::flat_hash_map<std::string_view, uint64_t> sample_functions(const ElfFile& program) {
  constexpr size_t kSamples = 64;
  const SymbolSection symbols(
      program, program.section_of_type(SHT_SYMTAB) != nullptr ? SHT_SYMTAB : SHT_DYNSYM);
  absl::flat_hash_map<std::string_view, uint64_t> samples;
  for (size_t index = symbols.size(); index-- > 0 && samples.size() < kSamples;) {
    const ElfSymbol symbol = symbols[index];
    if (is_global_function(symbol)) samples.emplace(symbols.name_of(symbol), symbol.value);
  }
  return samples;
}

}  // namespace

std::optional<uint64_t> debug_shift(const ElfFile& program, const ElfFile& debug) {
  const ElfSection* const text = program.section(".text");
  const ElfSection* const described = debug.section(".text");
  if (text == nullptr || described == nullptr) return 0;
  if (text->size == described->size) return text->address - described->address;
  // Where section headers were lacking, .text stands for its whole segment.
  const AddressRange segment = first_code_segment(program);
  const AddressRange described_segment = first_code_segment(debug);
  if (text->size != segment.size() || described_segment.size() != segment.size()) return {};
  return segment.start - described_segment.start;
}

bool describes_code_of(const ElfFile& program, const ElfFile& debug) {
  const std::optional<uint64_t> shift = debug_shift(program, debug);
  if (!shift) return false;
  const auto samples = sample_functions(program);
  if (samples.empty()) return true;
  const SymbolSection symbols(debug, SHT_SYMTAB);
  size_t found = 0;
  size_t moved = 0;
  for (size_t index = 0; index < symbols.size(); ++index) {
    const ElfSymbol symbol = symbols[index];
    if (!is_global_function(symbol)) continue;
    const auto sample = samples.find(symbols.name_of(symbol));
    if (sample == samples.end()) continue;
    ++found;
    if (sample->second != symbol.value + *shift) ++moved;
  }
  // A few names stand for several versions of a function.
  return moved <= found / 4;
}

}  // namespace kvmprof::symbols
