#include "cfi/cfi_limits.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/leb128.h"

namespace kvmprof::unwind {
namespace {

constexpr size_t kMaxInstructionBytes = 256 << 10;
constexpr uint64_t kMaxRegister = 255;
constexpr int kMaxRememberedStates = 32;
constexpr std::byte kInvalidInstruction{DW_CFA_high_user};

// A letter for each operand: a register, another number, a block, or a fixed size.
std::optional<std::string_view> operands_of(uint8_t opcode) {
  if (opcode >= DW_CFA_advance_loc) return (opcode & 0xc0) == DW_CFA_offset ? "n" : "";
  switch (opcode) {
    case DW_CFA_nop:
    case DW_CFA_remember_state:
    case DW_CFA_restore_state:
      return "";
    case DW_CFA_advance_loc1:
      return "1";
    case DW_CFA_advance_loc2:
      return "2";
    case DW_CFA_advance_loc4:
      return "4";
    case DW_CFA_def_cfa_offset:
    case DW_CFA_def_cfa_offset_sf:
    case DW_CFA_GNU_args_size:
      return "n";
    case DW_CFA_restore_extended:
    case DW_CFA_undefined:
    case DW_CFA_same_value:
    case DW_CFA_def_cfa_register:
      return "r";
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
    case DW_CFA_GNU_negative_offset_extended:
    case DW_CFA_val_offset:
    case DW_CFA_val_offset_sf:
    case DW_CFA_register:
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_sf:
      return "rn";
    case DW_CFA_def_cfa_expression:
      return "b";
    case DW_CFA_expression:
    case DW_CFA_val_expression:
      return "rb";
    default:
      return std::nullopt;
  }
}

bool are_reasonable(Bytes instructions) {
  if (instructions.size() > kMaxInstructionBytes) return false;
  ByteReader in(instructions);
  for (int remembered = 0; !in.at_end();) {
    const uint8_t opcode = in.u8();
    if (opcode == DW_CFA_remember_state) ++remembered;
    if (opcode == DW_CFA_restore_state) --remembered;
    const std::optional<std::string_view> operands = operands_of(opcode);
    if (!operands || remembered > kMaxRememberedStates) return false;
    for (const char operand : *operands) {
      const bool is_fixed = operand <= '9';
      const uint64_t value = is_fixed ? static_cast<uint64_t>(operand - '0') : read_uleb128(in);
      if (is_fixed || operand == 'b') in.skip(value);
      if (operand == 'r' && value > kMaxRegister) return false;
    }
  }
  return in.ok();
}

// What stands before the instructions in each FDE of one CIE.
struct FdeLayout {
  size_t address_size = 0;
  bool has_augmentation = false;
};

std::optional<size_t> encoded_size(uint8_t encoding, size_t word_size) {
  if ((encoding & 0x70) == DW_EH_PE_aligned) return std::nullopt;
  const unsigned format = encoding & 7U;
  if (format == DW_EH_PE_absptr) return word_size;
  if (format < DW_EH_PE_udata2 || format > DW_EH_PE_udata8) return std::nullopt;
  return size_t{1} << (format - 1);
}

std::optional<FdeLayout> layout_of(const Dwarf_CIE& cie, size_t word_size) {
  const std::string_view letters = cie.augmentation;
  if (letters.empty() || letters == "S") return FdeLayout{word_size, false};
  if (!letters.starts_with('z')) return std::nullopt;
  ByteReader data(std::as_bytes(std::span(cie.augmentation_data, cie.augmentation_data_size)));
  FdeLayout layout{word_size, true};
  for (const char letter : letters.substr(1)) {
    if (letter == 'S') continue;
    const std::optional<size_t> size = encoded_size(data.u8(), word_size);
    if (letter == 'L') continue;
    if (!size || (letter != 'P' && letter != 'R')) return std::nullopt;
    if (letter == 'P') data.skip(*size);
    if (letter == 'R') layout.address_size = *size;
  }
  return data.ok() ? std::optional(layout) : std::nullopt;
}

class EntryLimiter {
 public:
  EntryLimiter(Elf_Data& section, size_t word_size)
      : section_(static_cast<std::byte*>(section.d_buf), section.d_size), word_size_(word_size) {}

  void limit(const Dwarf_CIE& cie, Dwarf_Off offset) {
    limit_instructions(between(cie.initial_instructions, cie.initial_instructions_end));
    if (const auto layout = layout_of(cie, word_size_)) layouts_[offset] = *layout;
  }

  void limit(const Dwarf_FDE& fde) {
    const MutableBytes body = between(fde.start, fde.end);
    const auto layout = layouts_.find(fde.CIE_pointer);
    if (layout != layouts_.end()) {
      ByteReader in(body);
      in.skip(2 * layout->second.address_size);
      if (layout->second.has_augmentation) in.skip(read_uleb128(in));
      if (in.ok()) return limit_instructions(body.subspan(in.position()));
    }
    std::ranges::fill(body, kInvalidInstruction);
  }

 private:
  static void limit_instructions(MutableBytes instructions) {
    if (!are_reasonable(instructions)) std::ranges::fill(instructions, kInvalidInstruction);
  }

  MutableBytes between(const uint8_t* start, const uint8_t* end) const {
    if (end <= start) return {};
    const auto offset = reinterpret_cast<const std::byte*>(start) - section_.data();
    return section_.subspan(static_cast<size_t>(offset), static_cast<size_t>(end - start));
  }

  MutableBytes section_;
  size_t word_size_;
  absl::flat_hash_map<Dwarf_Off, FdeLayout> layouts_;
};

}  // namespace

std::vector<bool> limit_entries(Elf* elf, Elf_Data& section, bool is_eh_frame) {
  const auto* const ident = reinterpret_cast<const unsigned char*>(elf_getident(elf, nullptr));
  EntryLimiter limiter(section, ident[EI_CLASS] == ELFCLASS32 ? 4 : 8);
  std::vector<bool> starts(section.d_size);
  // As libdw does, go on past an entry that is damaged but has a length.
  for (Dwarf_Off offset = 0, next = 0; offset < section.d_size; offset = next) {
    Dwarf_CFI_Entry entry{};
    if (dwarf_next_cfi(ident, &section, is_eh_frame, offset, &next, &entry) == 0) {
      dwarf_cfi_cie_p(&entry) ? limiter.limit(entry.cie, offset) : limiter.limit(entry.fde);
      starts[offset] = true;
    }
    if (next <= offset) break;
  }
  return starts;
}

void limit_search_table(Elf_Data& header, uint64_t distance,
                        const std::vector<bool>& entry_starts) {
  // The version, and the encodings that every linker uses.
  constexpr std::string_view kUsualStart = "\x01\x1b\x03\x3b";
  const MutableBytes bytes(static_cast<std::byte*>(header.d_buf), header.d_size);
  if (bytes.size() < kUsualStart.size()) return;
  ByteReader in(bytes, std::endian::little);
  bool sound = as_text(in.bytes(kUsualStart.size())) == kUsualStart;
  in.i32();  // where .eh_frame is
  for (uint64_t left = in.checked_count(in.u32(), 8); sound && left > 0; --left) {
    in.i32();  // where the function is
    const uint64_t offset = distance + static_cast<uint64_t>(in.i32());
    sound = offset < entry_starts.size() && entry_starts[offset];
  }
  if (sound && in.ok()) return;
  std::ranges::fill(bytes.first(kUsualStart.size()).subspan(1), std::byte{DW_EH_PE_omit});
}

}  // namespace kvmprof::unwind
