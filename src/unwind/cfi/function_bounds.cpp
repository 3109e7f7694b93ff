#include "kvmprof/unwind/cfi/function_bounds.h"

#include <dwarf.h>

#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "leb128.h"

namespace kvmprof::unwind {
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

}  // namespace

FunctionBounds::FunctionBounds(const SectionCopy& eh_frame, size_t word_size) {
  absl::flat_hash_map<uint64_t, uint8_t> encodings;  // by the position of their CIE
  for (ByteReader entries(eh_frame.bytes); !entries.at_end();) {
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
    if (base == DW_EH_PE_pcrel) start += eh_frame.address.value + position + 8;
    if (word_size == 4) start &= UINT32_MAX;
    const uint64_t size = read_in_form(entry, cie->second, word_size);
    if (entry.ok() && size > 0) functions_.push_back(range_of(start, size));
  }
  std::ranges::stable_sort(functions_, {}, &AddressRange::start);
}

std::optional<ElfAddress> FunctionBounds::start_of(ElfAddress address) const {
  const auto after = std::ranges::upper_bound(functions_, address.value, {}, &AddressRange::start);
  if (after == functions_.begin() || !(after - 1)->contains(address.value)) return std::nullopt;
  return ElfAddress((after - 1)->start);
}

}  // namespace kvmprof::unwind
