#include "x86/stubs.h"

#include <elf.h>

#include <array>
#include <string_view>

#include "x86/code/code_view.h"

namespace kvmprof::unwind {
namespace {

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

}  // namespace

const X86Registers::Abi* x86_abi_of(const ProgramSections& program) {
  if (program.machine == EM_386) return &X86Registers::kAbi32;
  return program.machine == EM_X86_64 ? &X86Registers::kAbi64 : nullptr;
}

X86Stubs::X86Stubs(const ProgramSections& program) : program_(program) {
  for (const std::string_view name : {".plt", ".plt.got", ".plt.sec", ".iplt"}) {
    plts_.push_back(program.section(name));
  }
}

// Older linkers give a library the start of its .text as an entry point, so a file's own entry code
// is told by what it does first: it clears bp or hands sp to a function.
bool X86Stubs::is_entry_code(ElfAddress address) const {
  if (address - program_.entry_point >= kEntryCodeSize) return false;
  std::array<std::byte, 8> bytes{};
  read_program_code(program_, program_.entry_point, bytes);
  std::string_view code = as_text(bytes);
  constexpr std::string_view kEndbr64 = "\xf3\x0f\x1e\xfa";
  if (code.starts_with(kEndbr64)) code.remove_prefix(kEndbr64.size());
  constexpr char kRexW = 0x48;
  if (code.starts_with(kRexW)) code.remove_prefix(1);
  return code.starts_with("\x31\xed") || code.starts_with("\x89\xe7") ||
         code.starts_with("\x89\xe0");
}

std::optional<FrameRule> X86Stubs::rule_at(ElfAddress address, const X86Registers::Abi& abi) const {
  for (const SectionCopy& plt : plts_) {
    if (address - plt.address >= plt.bytes.size()) continue;
    const int32_t words = 1 + words_pushed(ByteReader(plt.bytes), address - plt.address);
    return FrameRule{.kind = FrameRule::Kind::Call,
                     .word_size = abi.word_size,
                     .cfa_register = abi.sp,
                     .cfa_offset = words * abi.word_size,
                     .saved = {{abi.ip, -abi.word_size}}};
  }
  if (!is_entry_code(address)) return std::nullopt;
  return FrameRule{.kind = FrameRule::Kind::Outermost, .word_size = abi.word_size};
}

}  // namespace kvmprof::unwind
