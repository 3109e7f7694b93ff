#include "x86/code/landmarks.h"

#include <algorithm>
#include <array>
#include <string_view>

#include <absl/functional/function_ref.h>

namespace kvmprof::unwind {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kEndbr = "\xf3\x0f\x1e\xfa";
// So many bytes on each side of an address are looked at.
constexpr size_t kMargin = 8;

bool has_back(std::string_view before, size_t distance, std::string_view opcode) {
  return before.substr(before.size() - distance).starts_with(opcode);
}

bool ends_with_padding(std::string_view before) {
  constexpr std::array kEndings = {"\x90"sv,
                                   "\xcc"sv,
                                   "\x0f\x1f\0"sv,
                                   "\x0f\x1f\x40\0"sv,
                                   "\x0f\x1f\x44\0\0"sv,
                                   "\x0f\x1f\x80\0\0\0\0"sv,
                                   "\x0f\x1f\x84\0\0\0\0\0"sv,
                                   "\0\0\0\0"sv};
  return std::ranges::any_of(kEndings, [&](auto ending) { return before.ends_with(ending); });
}

// A return, a jump or a trap.
bool ends_with_exit(std::string_view before) {
  const auto last = static_cast<uint8_t>(before.back());
  return last == 0xc3 || last == 0xf4 || has_back(before, 5, "\xe9") ||
         has_back(before, 2, "\xeb") || before.ends_with("\x0f\x0b") ||
         (has_back(before, 2, "\xff") && (last & 0xf8) == 0xe0) ||
         has_back(before, 6, "\xff\x25") || has_back(before, 3, "\xff\x60");
}

// It pushes a register, or subtracts from rsp.
bool starts_with_prologue(std::string_view code) {
  if (code.starts_with("\x48\x83\xec") || code.starts_with("\x48\x81\xec")) return true;
  constexpr char kRexB = 0x41;
  return (static_cast<uint8_t>(code[code[0] == kRexB ? 1 : 0]) & 0xf8) == 0x50;
}

bool may_start_function(uint64_t address, std::string_view before, std::string_view code) {
  if (code.starts_with(kEndbr) || ends_with_exit(before)) return true;
  const bool follows_call = has_back(before, 5, "\xe8") || has_back(before, 6, "\xff\x15");
  if (address % 16 == 0) return follows_call || ends_with_padding(before);
  return (follows_call || before.ends_with("\x90")) && starts_with_prologue(code);
}

// With a margin on each side. What is missing stays zero, like padding.
ByteBuffer read_around(CodeView& code, AddressRange range) {
  ByteBuffer bytes(range.size() + (2 * kMargin));
  for (size_t done = 0; done < bytes.size();) {
    done += code.read(range.start - kMargin + done, MutableBytes(bytes).subspan(done));
    done += kMargin - (done % kMargin);
  }
  return bytes;
}

// Decoding that starts in the middle of an instruction soon falls into step. Shows `visit` those
// that end by `address`, and says whether one ends just there.
bool decode_up_to(CodeView& code, uint64_t address, uint64_t back,
                  absl::FunctionRef<void(const StackEffect&)> visit) {
  while (back > 0) {
    const StackEffect effect = code.effect_at(address - back);
    const uint64_t length = std::max<uint64_t>(effect.length, 1);
    if (length > back) return false;
    visit(effect);
    back -= length;
  }
  return true;
}

}  // namespace

std::vector<uint64_t> start_candidates(CodeView& code, AddressRange range) {
  std::array<std::byte, 1> byte{};
  if (code.read(range.start, byte) == 0 && code.read(range.end - 1, byte) == 0) return {};
  const ByteBuffer bytes = read_around(code, range);
  std::vector<uint64_t> starts;
  for (uint64_t address = range.start; address < range.end; ++address) {
    const std::string_view around = as_text(bytes).substr(address - range.start, 2 * kMargin);
    if (!around.substr(kMargin).starts_with("\0\0"sv) &&
        may_start_function(address, around.substr(0, kMargin), around.substr(kMargin))) {
      starts.push_back(address);
    }
  }
  return starts;
}

StartSign start_sign_at(CodeView& code, uint64_t address) {
  using enum StartSign;
  const bool is_aligned = address % 16 == 0;
  const ByteBuffer bytes = read_around(code, {address, address});
  // Zeros between code, or before it, would put the decoding out of step.
  const bool follows_zeros = as_text(bytes).starts_with("\0\0\0\0\0\0\0\0"sv) ||
                             as_text(bytes).substr(0, kMargin).ends_with("\xc3\0\0\0\0\0"sv);
  if (as_text(bytes).substr(kMargin).starts_with(kEndbr)) return is_aligned ? Marked : Break;
  if (follows_zeros && bytes[kMargin] != std::byte{}) return is_aligned ? Aligned : Break;
  StackEffect last;
  uint64_t padding = 0;
  const bool is_in_step = decode_up_to(code, address, 96, [&](const StackEffect& effect) {
    const bool is_nop = effect.kind == StackEffect::Kind::Nop;
    const bool is_filler = is_nop || effect.kind == StackEffect::Kind::Stop;
    padding = is_filler ? padding + std::max<uint64_t>(effect.length, 1) : 0;
    if (!is_nop) last = effect;
  });
  if (!is_in_step || !(last.is_call() || last.ends_flow())) return None;
  if (!is_aligned || (last.is_call() && padding == 0)) return Break;
  return padding > 1 ? Marked : Aligned;
}

bool is_failure_stub(CodeView& code, uint64_t address) {
  const ByteBuffer bytes = read_around(code, {address, address});
  std::string_view start = as_text(bytes).substr(kMargin);
  if (start.starts_with(kEndbr)) start.remove_prefix(kEndbr.size());
  constexpr char kPushRax = 0x50;
  return start.starts_with(kPushRax);
}

LeadIn lead_in_to(CodeView& code, uint64_t address) {
  using enum StackEffect::Kind;
  LeadIn lead_in;
  bool follows_call = false;
  decode_up_to(code, address, 384, [&](const StackEffect& effect) {
    if (effect.kind == AddToSp) lead_in.pushed -= effect.operand;
    if (effect.kind == PushBp) lead_in.pushed += 8;
    if (effect.kind == PopBp || effect.kind == Leave) lead_in.pushed -= 8;
    lead_in.left_over = std::min(lead_in.left_over, lead_in.pushed);
    if (lead_in.pushed < 0) lead_in = {.has_popped = true};
    if (effect.is_call()) lead_in = {.pushed = lead_in.pushed, .left_over = lead_in.pushed};
    if (effect.ends_flow() || (follows_call && effect.kind == Nop)) lead_in = {};
    follows_call = effect.is_call();
  });
  return lead_in;
}

bool is_in_signal_trampoline(const ProgramSections& program, ElfAddress address) {
  std::array<std::byte, 9> bytes{};
  const auto code_at = [&](ElfAddress place) {
    return as_text(Bytes(bytes).first(read_program_code(program, place, bytes)));
  };
  // mov $15, %rax or %eax; syscall
  constexpr std::string_view kLong = "\x48\xc7\xc0\x0f\0\0\0\x0f\x05"sv;
  constexpr std::string_view kShort = "\xb8\x0f\0\0\0\x0f\x05"sv;
  const std::string_view code = code_at(address);
  if (!code.starts_with("\x0f\x05")) return code == kLong || code.starts_with(kShort);
  return code_at(address - (kLong.size() - 2)) == kLong ||
         code_at(address - (kShort.size() - 2)).starts_with(kShort);
}

bool is_thread_exit(const ProgramSections& program, ElfAddress address) {
  // mov %rax, %rdi; mov $60, %eax; syscall
  std::array<std::byte, 10> bytes{};
  return as_text(Bytes(bytes).first(read_program_code(program, address, bytes))) ==
         "\x48\x89\xc7\xb8\x3c\0\0\0\x0f\x05"sv;
}

std::optional<PrecedingCall> call_before(const ProgramSections& program, ElfAddress address) {
  // Without its prefixes, which do not change that it is a call. The direct one is the likeliest.
  for (const size_t length : {5U, 2U, 3U, 6U, 4U, 7U}) {
    std::array<std::byte, kMaxInstructionSize> bytes{};
    const MutableBytes code = MutableBytes(bytes).first(length);
    if (read_program_code(program, address - length, code) != length) continue;
    const StackEffect effect = decode_stack_effect(code);
    if (!effect.is_call() || effect.length != length) continue;
    if (effect.kind == StackEffect::Kind::IndirectCall) return PrecedingCall{};
    return PrecedingCall{effect.operand};
  }
  return std::nullopt;
}

}  // namespace kvmprof::unwind
