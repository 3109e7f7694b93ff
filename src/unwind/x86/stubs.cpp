#include "x86/stubs.h"

#include <gelf.h>

#include <array>
#include <string_view>

namespace kvmprof::unwind {
namespace {

constexpr auto kPltSections =
    std::to_array<std::string_view>({".plt", ".plt.got", ".plt.sec", ".iplt"});

// ld.so calls out twice within this distance of its entry point.
constexpr uint64_t kEntryCodeSize = 64;

// The words that lazy binding has put above the return address. An entry pushes its index and jumps
// to the header, which pushes a word of the GOT and jumps to the resolver.
int32_t words_pushed(ByteReader plt, uint64_t position) {
  const auto has = [&](uint64_t back, std::string_view opcode) {
    return as_text(plt.at(position - back).bytes(opcode.size())) == opcode;
  };
  const auto pushes_got = [&](uint64_t back) {
    return has(back, "\xff\x35") || has(back, "\xff\xb3");
  };
  constexpr uint64_t kPushGotSize = 6;
  constexpr uint64_t kPushIndexSize = 5;
  const uint64_t prefix = has(0, "\xf2") ? 1 : 0;  // bnd
  const uint8_t opcode = plt.at(position + prefix).u8();
  // mold's header for i386 pushes the index itself, and reaches the GOT through ecx.
  constexpr std::string_view kEndbrAndPushEcx = "\xf3\x0f\x1e\xfb\x51";
  constexpr uint64_t kHeaderSize = 16;
  if (position >= kEndbrAndPushEcx.size() && position < kHeaderSize &&
      has(position, kEndbrAndPushEcx)) {
    return has(0, "\xff\x61") ? 2 : 1;
  }
  if (pushes_got(0)) return 1;
  if (opcode == 0xff && pushes_got(kPushGotSize)) return 2;
  return opcode == 0xe9 && plt.at(position - kPushIndexSize).u8() == 0x68 ? 1 : 0;
}

// Older linkers give a library the start of its .text as an entry point, so a file's own entry code
// is told by what it does first: it clears bp or hands sp to a function.
bool is_entry_code(const symbols::ElfFile& program, ElfAddress address) {
  GElf_Ehdr header{};
  if (const auto lock = program.lock(); gelf_getehdr(program.handle(), &header) == nullptr) {
    return false;
  }
  const ElfAddress entry(header.e_entry);
  const symbols::ElfSection* const text = program.section(".text");
  if (text == nullptr || address - entry >= kEntryCodeSize) return false;
  std::string_view code = as_text(program.contents(*text).at(entry - text->address).rest());
  constexpr char kRexW = 0x48;
  if (code.starts_with(kRexW)) code.remove_prefix(1);
  return code.starts_with("\x31\xed") || code.starts_with("\x89\xe7") ||
         code.starts_with("\x89\xe0");
}

}  // namespace

std::optional<FrameRule> x86_stub_rule(const symbols::ElfFile& program, ElfAddress address,
                                       const X86Registers::Abi& abi) {
  for (const std::string_view name : kPltSections) {
    const symbols::ElfSection* const plt = program.section(name);
    if (plt == nullptr || address - plt->address >= plt->size) continue;
    const int32_t words = 1 + words_pushed(program.contents(*plt), address - plt->address);
    return FrameRule{.kind = FrameRule::Kind::Call,
                     .word_size = abi.word_size,
                     .cfa_register = abi.sp,
                     .cfa_offset = words * abi.word_size,
                     .saved = {{abi.ip, -abi.word_size}}};
  }
  if (!is_entry_code(program, address)) return std::nullopt;
  return FrameRule{.kind = FrameRule::Kind::Outermost, .word_size = abi.word_size};
}

}  // namespace kvmprof::unwind
