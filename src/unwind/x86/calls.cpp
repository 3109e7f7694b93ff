#include "x86/calls.h"

#include <string_view>

namespace kvmprof::unwind {
namespace {

using namespace std::string_view_literals;

// Of an instruction with one opcode byte and an operand in a register or in memory.
unsigned instruction_length(uint8_t modrm, uint8_t sib) {
  const unsigned mode = modrm >> 6U;
  if (mode == 3) return 2;
  const bool has_sib = (modrm & 7) == 4;
  const bool has_no_base = mode == 0 && ((has_sib ? sib : modrm) & 7) == 5;
  const unsigned displacement = mode == 2 || has_no_base ? 4 : mode;
  return (has_sib ? 3 : 2) + displacement;
}

// `code` is the eight bytes before some address.
bool ends_with_call(uint64_t code) {
  const auto byte_back = [code](unsigned distance) {
    return static_cast<uint8_t>(distance == 0 ? 0 : code >> (64 - (8 * distance)));
  };
  if (byte_back(5) == 0xe8) return true;
  for (unsigned length = 2; length <= 7; ++length) {
    const uint8_t modrm = byte_back(length - 1);
    const bool is_indirect_call = byte_back(length) == 0xff && (modrm >> 3 & 7) == 2;
    if (is_indirect_call && instruction_length(modrm, byte_back(length - 2)) == length) return true;
  }
  return false;
}

// Moves `address` past the instruction, if it is there.
bool skip_instruction(LiveMemory& memory, uint64_t& address, std::string_view instruction) {
  for (size_t i = 0; i < instruction.size(); ++i) {
    if (memory.read(address + i, 1) != static_cast<uint8_t>(instruction[i])) return false;
  }
  address += instruction.size();
  return true;
}

// The target of a call or jump with this opcode and a distance of 32 bits, if one is at `ip`.
std::optional<uint64_t> branch_target(LiveMemory& memory, uint64_t ip, uint8_t opcode) {
  const std::optional<uint64_t> distance =
      memory.read(ip, 1) == opcode ? memory.read(ip + 1, 4) : std::nullopt;
  if (!distance) return std::nullopt;
  return ip + 5 + static_cast<uint64_t>(int64_t{static_cast<int32_t>(*distance)});
}

std::string_view set_bp_instruction(size_t word_size) {
  return word_size == 8 ? "\x48\x89\xe5" : "\x89\xe5";
}

// Instructions are not decoded, so this errs towards a frame. So does it for code that is too long.
bool may_set_up_frame(LiveMemory& memory, AddressRange code, size_t word_size) {
  constexpr uint64_t kMaxLeafSize = 2048;
  if (code.size() > kMaxLeafSize) return true;
  for (uint64_t at = code.start; at < code.end; ++at) {
    if (!memory.read(at, 1) || skip_instruction(memory, at, set_bp_instruction(word_size)))
      return true;
  }
  return false;
}

// How many words lie above the return address, where the code at `ip` has no frame.
std::optional<uint64_t> words_before_frame(LiveMemory& memory, uint64_t ip, size_t word_size) {
  const auto skip = [&](std::string_view bytes) { return skip_instruction(memory, ip, bytes); };
  const std::string_view set_bp = set_bp_instruction(word_size);
  constexpr std::string_view kPushBp = "U";
  // A function may return by a jump to a thunk. AMD's against SRSO calls code that drops a word and
  // returns.
  constexpr std::string_view kSafeReturn = "\x48\x8d\x64\x24\x08\xc3";
  ip = branch_target(memory, ip, 0xe9).value_or(ip);
  if (skip("\xc3")) return 0;
  if (skip(kSafeReturn)) return 1;
  if (auto callee = branch_target(memory, ip, 0xe8);
      callee && skip_instruction(memory, *callee, kSafeReturn))
    return 0;
  if (uint64_t before = ip - 1; skip(set_bp)) {
    return skip_instruction(memory, before, kPushBp) ? std::optional(1) : std::nullopt;
  }
  // The forms of endbr, sealed ones too, and the no-ops that Linux leaves in the place of a call to
  // ftrace.
  for (const std::string_view no_op :
       {"\xf3\x0f\x1e\xfa"sv, "\xf3\x0f\x1e\xfb"sv, "\x66\x0f\x1f\x00"sv, "\x0f\x1f\x40\xd6"sv,
        "\x0f\x1f\x44\x00\x00"sv, "\x3e\x8d\x74\x26\x00"sv}) {
    skip(no_op);
  }
  return skip(kPushBp) && skip(set_bp) ? std::optional(0) : std::nullopt;
}

}  // namespace

bool is_return_address(LiveMemory& memory, uint64_t address) {
  if (address < 8 || !memory.is_code(address - 1)) return false;
  if (const std::optional<uint64_t> code = memory.read(address - 8, 8))
    return ends_with_call(*code);
  // A direct call may be the first thing in a mapping.
  return memory.read(address - 5, 1) == 0xe8;
}

bool step_out_of_frameless(X86Registers& registers, LiveMemory& memory) {
  const X86Registers::Abi& abi = registers.abi();
  const std::optional<uint64_t> words = words_before_frame(memory, registers.ip(), abi.word_size);
  if (!words) return false;
  const uint64_t slot = registers.sp() + (*words * abi.word_size);
  const std::optional<uint64_t> caller = memory.read(slot, abi.word_size);
  // A retpoline returns to the function that it calls.
  if (!caller || !is_return_address(memory, *caller)) return false;
  registers.set(abi.ip, *caller);
  registers.set(abi.sp, slot + abi.word_size);
  return true;
}

bool step_out_of_leaf(X86Registers& registers, LinuxMemory& memory) {
  const X86Registers::Abi& abi = registers.abi();
  const std::optional<uint64_t> start = memory.function_start(registers.ip());
  if (!start || may_set_up_frame(memory, {*start, registers.ip()}, abi.word_size)) return false;
  const uint64_t caller = memory.read(registers.sp(), abi.word_size).value_or(0);
  // A retpoline calls into itself, and then replaces that return address.
  if (!is_return_address(memory, caller) || memory.function_start(caller - 1) == start) {
    return step_out_of_thunk(registers, memory);
  }
  registers.set(abi.ip, caller);
  registers.set(abi.sp, registers.sp() + abi.word_size);
  return true;
}

bool step_out_of_thunk(X86Registers& registers, LiveMemory& memory) {
  constexpr uint64_t kThunkSize = 32;
  const X86Registers::Abi& abi = registers.abi();
  // The callee's first instruction is a call of its own, which pushes a word.
  for (uint64_t pushed = 0; pushed <= 1; ++pushed) {
    const uint64_t slot = registers.sp() + (pushed * abi.word_size);
    const uint64_t caller = memory.read(slot, abi.word_size).value_or(0);
    const auto callee =
        memory.is_code(caller - 1) ? branch_target(memory, caller - 5, 0xe8) : std::nullopt;
    if (!callee) continue;
    const uint64_t progress = registers.ip() - *callee;
    const bool is_own_call = registers.ip() - caller < kThunkSize;
    if (is_own_call || progress >= kThunkSize || (progress == 0) != (pushed == 0)) continue;
    registers.set(abi.ip, caller);
    registers.set(abi.sp, slot + abi.word_size);
    return true;
  }
  return false;
}

bool scan_words(AddressRange& stack, size_t word_size, LiveMemory& memory, size_t max_frames,
                std::vector<uint64_t>& addresses) {
  for (; stack.size() >= word_size; stack.start += word_size) {
    const std::optional<uint64_t> word = memory.read(stack.start, word_size);
    if (!word || addresses.size() >= max_frames) return false;
    if (is_return_address(memory, *word)) addresses.push_back(*word);
  }
  return true;
}

}  // namespace kvmprof::unwind
