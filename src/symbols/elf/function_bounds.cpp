#include "kvmprof/symbols/elf/function_bounds.h"

#include <dwarf.h>

#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/leb128.h"
#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::symbols {
namespace {

constexpr uint8_t kFormOfPointer = 0x0f;

// Only the number, whatever it is relative to.
uint64_t read_in_form(ByteReader& reader, uint8_t encoding, size_t word_size) {
  switch (encoding & kFormOfPointer) {
    case DW_EH_PE_absptr:
      return reader.word(word_size);
    case DW_EH_PE_uleb128:
      return read_uleb128(reader);
    case DW_EH_PE_sleb128:
      return static_cast<uint64_t>(read_sleb128(reader));
    case DW_EH_PE_udata2:
      return reader.u16();
    case DW_EH_PE_sdata2:
      return static_cast<uint64_t>(reader.i16());
    case DW_EH_PE_udata4:
      return reader.u32();
    case DW_EH_PE_sdata4:
      return static_cast<uint64_t>(reader.i32());
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
      return reader.u64();
    default:
      reader.fail();
      return 0;
  }
}

// How the entries of this CIE write their addresses. `cie` stands after its id.
uint8_t encoding_of_addresses(ByteReader cie, size_t word_size) {
  const uint8_t version = cie.u8();
  const std::string_view letters = cie.c_string();
  if (!letters.starts_with('z'))
    return letters.empty() && cie.ok() ? DW_EH_PE_absptr : DW_EH_PE_omit;
  read_uleb128(cie);                            // the factor of code
  read_sleb128(cie);                            // that of data
  version == 1 ? cie.u8() : read_uleb128(cie);  // the column of the return address
  read_uleb128(cie);                            // the size of what the letters stand for
  for (const char letter : letters.substr(1)) {
    if (letter == 'S') continue;
    const uint8_t encoding = cie.u8();
    if (!cie.ok() || (letter != 'R' && letter != 'P' && letter != 'L')) return DW_EH_PE_omit;
    if (letter == 'R') return encoding;
    if (letter == 'P') read_in_form(cie, encoding, word_size);
  }
  return DW_EH_PE_absptr;
}

void add_eh_frame(const ByteReader& eh_frame, ElfAddress address, size_t word_size,
                  std::vector<AddressRange>& functions) {
  absl::flat_hash_map<uint64_t, uint8_t> encodings;  // by the position of their CIE
  for (ByteReader entries = eh_frame; !entries.at_end();) {
    const uint64_t position = entries.position();
    ByteReader entry = entries.take(entries.u32());
    const uint32_t distance_to_cie = entry.u32();
    if (!entry.ok()) break;
    if (distance_to_cie == 0) {
      encodings[position] = encoding_of_addresses(entry, word_size);
      continue;
    }
    const auto cie = encodings.find(position + 4 - distance_to_cie);
    if (cie == encodings.end()) continue;
    const int base = cie->second & ~kFormOfPointer;
    if (base != DW_EH_PE_absptr && base != DW_EH_PE_pcrel) continue;
    uint64_t start = read_in_form(entry, cie->second, word_size);
    if (base == DW_EH_PE_pcrel) start += address.value + position + 8;
    if (word_size == 4) start &= UINT32_MAX;
    const uint64_t size = read_in_form(entry, cie->second, word_size);
    if (entry.ok() && size > 0) functions.push_back(range_of(start, size));
  }
}

// Calls `visit` with each function's range, and with where in the table its start is written.
void walk_debug_frame(ByteReader entries, size_t word_size, const auto& visit) {
  while (!entries.at_end()) {
    uint64_t size = entries.u32();
    const bool is_wide = size == UINT32_MAX;
    if (is_wide) size = entries.u64();
    const size_t position = entries.position();
    ByteReader entry = entries.take(size);
    if (is_wide ? entry.u64() == UINT64_MAX : entry.u32() == UINT32_MAX) continue;  // a CIE
    const size_t field = position + entry.position();
    const uint64_t start = entry.word(word_size);
    const AddressRange range = range_of(start, entry.word(word_size));
    // What the linker dropped stays behind at address zero.
    if (entry.ok() && start != 0 && !range.empty()) visit(range, field);
  }
}

}  // namespace

FunctionBounds::FunctionBounds(const ByteReader& eh_frame, ElfAddress address, size_t word_size) {
  add_eh_frame(eh_frame, address, word_size, functions_);
  std::ranges::stable_sort(functions_, {}, &AddressRange::start);
}

FunctionBounds::FunctionBounds(const ElfFile& file) {
  for (const std::string_view name : {".eh_frame", ".debug_frame", ".zdebug_frame"}) {
    const ElfSection* const section = file.section(name);
    if (section == nullptr) continue;
    const ByteBuffer bytes = file.expanded_copy_of(*section);
    const ByteReader entries(bytes, file.order());
    if (name == ".eh_frame") {
      add_eh_frame(entries, section->address, file.word_size(), functions_);
    } else {
      walk_debug_frame(entries, file.word_size(),
                       [&](AddressRange range, size_t) { functions_.push_back(range); });
    }
  }
  std::ranges::stable_sort(functions_, {}, &AddressRange::start);
}

const AddressRange* FunctionBounds::around(ElfAddress address) const {
  const auto after = std::ranges::upper_bound(functions_, address.value, {}, &AddressRange::start);
  return after != functions_.begin() && (after - 1)->contains(address.value) ? &*(after - 1)
                                                                             : nullptr;
}

std::optional<ElfAddress> FunctionBounds::start_of(ElfAddress address) const {
  const AddressRange* const function = around(address);
  return function != nullptr ? std::optional(ElfAddress(function->start)) : std::nullopt;
}

std::optional<ElfAddress> FunctionBounds::end_of(ElfAddress address) const {
  const AddressRange* const function = around(address);
  return function != nullptr ? std::optional(ElfAddress(function->end)) : std::nullopt;
}

std::optional<ElfAddress> FunctionBounds::next_start(ElfAddress address) const {
  const auto after = std::ranges::upper_bound(functions_, address.value, {}, &AddressRange::start);
  return after != functions_.end() ? std::optional(ElfAddress(after->start)) : std::nullopt;
}

void move_debug_frame(ByteBuffer& debug_frame, uint64_t shift, size_t word_size) {
  if (shift == 0) return;
  ByteWriter table(debug_frame);
  walk_debug_frame(ByteReader(debug_frame), word_size, [&](AddressRange range, size_t field) {
    word_size == 8 ? table.patch(field, range.start + shift)
                   : table.patch(field, static_cast<uint32_t>(range.start + shift));
  });
}

}  // namespace kvmprof::symbols
