#include "x86/libunwind/libunwind_entries.h"

#include <dwarf.h>

#include <algorithm>
#include <iterator>
#include <string_view>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/leb128.h"

#include "x86/libunwind/libunwind_vetting.h"

namespace kvmprof::unwind {
namespace {

constexpr uint8_t kValueFormatMask = 0x0f;

// What CIEs and FDEs have in common. Positions count from the start of the section.
struct CfiEntry {
  size_t position = 0;
  std::optional<uint64_t> common_position;  // nothing in a CIE
  size_t body_position = 0;
  ByteReader body;
};

CfiEntry read_entry(ByteReader& section, CfiFormat format) {
  CfiEntry entry{.position = section.position()};
  uint64_t length = section.u32();
  const bool is_wide = length == UINT32_MAX;
  if (is_wide) length = section.u64();
  const size_t id_position = section.position();
  entry.body = section.take(length);
  entry.body_position = id_position;
  const uint64_t id = is_wide ? entry.body.u64() : entry.body.u32();
  if (format == CfiFormat::EhFrame) {
    if (id != 0) entry.common_position = id_position - id;
  } else if (id != (is_wide ? UINT64_MAX : UINT32_MAX)) {
    entry.common_position = id;
  }
  return entry;
}

uint64_t read_value(ByteReader& reader, uint8_t encoding) {
  switch (encoding & kValueFormatMask) {
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
      return reader.u64();
    case DW_EH_PE_udata4:
      return reader.u32();
    case DW_EH_PE_sdata4:
      return static_cast<uint64_t>(reader.i32());
    case DW_EH_PE_udata2:
      return reader.u16();
    case DW_EH_PE_sdata2:
      return static_cast<uint64_t>(reader.i16());
    case DW_EH_PE_uleb128:
      return read_uleb128(reader);
    case DW_EH_PE_sleb128:
      return static_cast<uint64_t>(read_sleb128(reader));
    default:
      reader.fail();
      return 0;
  }
}

bool read_augmentation(std::string_view letters, ByteReader data, CommonEntry& common) {
  for (const char letter : letters) {
    switch (letter) {
      case 'R':
        common.address_encoding = data.u8();
        break;
      case 'S':
        common.is_signal_frame = true;
        break;
      case 'L':
        data.skip(1);
        break;
      case 'P':
        read_value(data, data.u8());
        break;
      default:
        return false;
    }
  }
  return data.ok();
}

std::optional<CommonEntry> read_common(ByteReader body) {
  CommonEntry common;
  const uint8_t version = body.u8();
  const std::string_view augmentation = body.c_string();
  if (version >= 4) body.skip(2);  // the sizes of addresses and of segment selectors
  ByteReader factors = body;
  read_uleb128(body);
  read_sleb128(body);
  common.factors = factors.bytes(body.position() - factors.position());
  const uint64_t return_column = version == 1 ? body.u8() : read_uleb128(body);
  common.has_augmentation_size = augmentation.starts_with('z');
  if (common.has_augmentation_size) {
    if (!read_augmentation(augmentation.substr(1), body.take(read_uleb128(body)), common)) {
      return std::nullopt;
    }
  } else if (!augmentation.empty()) {
    return std::nullopt;
  }
  common.instructions = body.rest();
  if (return_column == kReturnColumn) common.cost = vetted_cost(common.instructions);
  return body.ok() ? std::optional(common) : std::nullopt;
}

std::optional<FunctionEntry> read_function(ByteReader body, ElfAddress body_address,
                                           const CommonEntry& common) {
  const int relation = common.address_encoding & ~kValueFormatMask;
  if (relation != DW_EH_PE_absptr && relation != DW_EH_PE_pcrel) return std::nullopt;
  const ElfAddress base =
      relation == DW_EH_PE_pcrel ? body_address + body.position() : ElfAddress();
  const ElfAddress start = base + read_value(body, common.address_encoding);
  const Range<ElfAddress> code{start, start + read_value(body, common.address_encoding)};
  if (common.has_augmentation_size) body.skip(read_uleb128(body));
  FunctionEntry function{.code = code, .common = common, .instructions = body.rest()};
  // Linkers leave the entries of discarded functions at address zero.
  if (!body.ok() || code.empty() || start == ElfAddress()) return std::nullopt;
  const std::optional<uint64_t> cost = vetted_cost(function.instructions);
  if (cost && common.cost) function.cost = *cost + *common.cost;
  return function;
}

// Writes the length of the entry that `write_body` appends.
void write_entry(ByteWriter& out, auto write_body) {
  const size_t position = out.size();
  out.u32(0);
  write_body();
  out.patch(position, static_cast<uint32_t>(out.size() - position - sizeof(uint32_t)));
}

ElfAddress start_of(const FunctionEntry& function) { return function.code.start; }

}  // namespace

EntryIndex::EntryIndex(SectionCopy section, CfiFormat format) : section_(std::move(section)) {
  ByteReader reader(section_.bytes);
  absl::flat_hash_map<uint64_t, CommonEntry> commons;
  std::vector<CfiEntry> functions;
  while (!reader.at_end()) {
    const CfiEntry entry = read_entry(reader, format);
    if (!entry.body.ok()) continue;
    if (entry.common_position) {
      functions.push_back(entry);
    } else if (const auto common = read_common(entry.body)) {
      commons.emplace(entry.position, *common);
    }
  }
  for (const CfiEntry& entry : functions) {
    const auto common = commons.find(entry.common_position.value_or(0));
    if (common == commons.end()) continue;
    const ElfAddress address = section_.address + entry.body_position;
    if (const auto function = read_function(entry.body, address, common->second)) {
      functions_.push_back(*function);
    }
  }
  std::ranges::sort(functions_, {}, start_of);
}

const FunctionEntry* EntryIndex::find(ElfAddress address) const {
  const auto after = std::ranges::upper_bound(functions_, address, {}, start_of);
  if (after == functions_.begin()) return nullptr;
  const FunctionEntry& function = *std::prev(after);
  return function.code.contains(address) ? &function : nullptr;
}

void write_for_libunwind(const FunctionEntry& function, uint64_t start, ByteBuffer& image) {
  const CommonEntry& common = function.common;
  image.clear();
  ByteWriter out(image);
  out.zeros(kSearchTableSize);
  write_entry(out, [&] {
    out.u32(0);  // a CIE
    out.u8(1);   // its version
    out.c_string(common.is_signal_frame ? "zS" : "z");
    out.bytes(common.factors);
    out.u8(kReturnColumn);
    out.u8(0);  // the size of the augmentation
    out.bytes(common.instructions);
  });
  out.patch(sizeof(int32_t), static_cast<int32_t>(out.size()));
  write_entry(out, [&] {
    out.u32(static_cast<uint32_t>(out.size() - kSearchTableSize));  // the way back to the CIE
    out.u64(start);
    out.u64(function.code.size());
    out.u8(0);
    out.bytes(function.instructions);
  });
  // libunwind reads whole words, and four bytes past the header of a signal frame's FDE.
  out.zeros(2 * sizeof(uint64_t));
}

}  // namespace kvmprof::unwind
