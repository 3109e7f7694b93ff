// Linkers differ in the size and order of PLT entries, so position tells nothing. The code does:
//
//   bfd, gold, lld    [endbr] [bnd] jmp *SLOT
//   mold              [endbr] mov $INDEX, %r11d (or %ecx); jmp *SLOT
//   beside .plt.sec   endbr; push $INDEX       the half that runs on the first call only

#include <elf.h>

#include <algorithm>

#include "elf/plt.h"

namespace kvmprof::symbols {
namespace {

constexpr uint64_t kEntryAlignment = 8;
constexpr uint64_t kMaxEntrySize = 16;

constexpr std::string_view kEndbr64 = "\xf3\x0f\x1e\xfa";
constexpr std::string_view kEndbr32 = "\xf3\x0f\x1e\xfb";
constexpr std::string_view kPush = "\x68";  // NOLINT(*-raw-string-literal): an opcode
constexpr std::string_view kMoveToR11 = "\x41\xbb";
constexpr std::string_view kMoveToEcx = "\xb9";
constexpr std::string_view kBndPrefix = "\xf2";
// The jump's operand is relative to the next instruction on x86-64, and absolute on i386.
constexpr std::string_view kJumpThrough = "\xff\x25";
constexpr std::string_view kJumpThroughEbx = "\xff\xa3";

bool take_opcode(ByteReader& code, std::string_view opcode) {
  ByteReader ahead = code;
  if (as_text(ahead.bytes(opcode.size())) != opcode) return false;
  code = ahead;
  return true;
}

class EntryDecoder {
 public:
  explicit EntryDecoder(const ElfFile& file) : is_64_bit_(file.machine() == EM_X86_64) {
    const ElfSection* got = file.section(".got.plt");
    // mold points %ebx at .got even when there is a .got.plt.
    const std::string_view comment = as_text(file.contents(".comment").rest());
    if (got == nullptr || comment.find("mold ") != std::string_view::npos)
      got = file.section(".got");
    if (got != nullptr) ebx_ = got->address.value;
  }

  // `code` covers a section that lies at `base`, and is left after what was decoded.
  std::optional<PltEntry> decode(ByteReader& code, uint64_t base) const {
    PltEntry entry{.code = range_of(base + code.position(), kMaxEntrySize), .slot = {}};
    const bool has_endbr = take_opcode(code, is_64_bit_ ? kEndbr64 : kEndbr32);
    if (has_endbr && take_opcode(code, kPush)) {
      entry.relocation_index = is_64_bit_ ? code.u32() : code.u32() / sizeof(Elf32_Rel);
      return entry;
    }
    if (take_opcode(code, is_64_bit_ ? kMoveToR11 : kMoveToEcx)) code.skip(4);
    take_opcode(code, kBndPrefix);
    if (take_opcode(code, kJumpThrough)) {
      const int32_t operand = code.i32();
      entry.slot = is_64_bit_ ? base + code.position() + static_cast<uint64_t>(operand)
                              : static_cast<uint32_t>(operand);
    } else if (!is_64_bit_ && take_opcode(code, kJumpThroughEbx)) {
      entry.slot = static_cast<uint32_t>(ebx_ + code.u32());
    }
    return entry.slot ? std::optional(entry) : std::nullopt;
  }

 private:
  bool is_64_bit_;
  // Where position-independent 32-bit code keeps %ebx.
  uint64_t ebx_ = 0;
};

void decode_section(const EntryDecoder& decoder, uint64_t base, const ByteReader& contents,
                    std::vector<PltEntry>& entries) {
  const size_t first = entries.size();
  for (uint64_t position = 0; position < contents.remaining();) {
    ByteReader code = contents.at(position);
    const std::optional<PltEntry> entry = decoder.decode(code, base);
    if (!entry || !code.ok()) {
      position += kEntryAlignment;
      continue;
    }
    entries.push_back(*entry);
    position = align_up(code.position(), kEntryAlignment);
  }
  // An entry ends where the next begins, at the latest.
  uint64_t limit = range_of(base, contents.remaining()).end;
  for (size_t index = entries.size(); index-- > first;) {
    AddressRange& code = entries[index].code;
    code.end = std::min(code.end, limit);
    limit = code.start;
  }
}

}  // namespace

std::vector<PltEntry> decode_x86_plt(const ElfFile& file) {
  std::vector<PltEntry> entries;
  const EntryDecoder decoder(file);
  if (file.has_inferred_sections()) {
    // The PLT is somewhere in the code, and only a jump through a slot of its own shows an entry.
    for (const ElfSection& code : file.sections()) {
      if (code.name != ".text") continue;
      const ByteBuffer bytes = file.copy_of(code);
      const uint64_t first = align_up(code.address.value, kEntryAlignment);
      ByteReader aligned = ByteReader(bytes).at(first - code.address.value);
      decode_section(decoder, first, ByteReader(aligned.rest()), entries);
    }
    std::erase_if(entries, [](const PltEntry& entry) { return !entry.slot; });
    return entries;
  }
  for (const std::string_view name : {".plt", ".plt.sec", ".plt.got", ".iplt"}) {
    if (const ElfSection* const section = file.section(name)) {
      decode_section(decoder, section->address.value, file.contents(*section), entries);
    }
  }
  return entries;
}

}  // namespace kvmprof::symbols
