#include "x86/routine_end.h"

#include <Zydis/Zydis.h>
#include <elf.h>

#include <algorithm>
#include <array>

#include "x86/decoder.h"

namespace kvmprof::symbols::x86 {
namespace {

struct RoutineStep {
  uint64_t end = 0;
  std::optional<uint64_t> target;  // of a branch or a jump
  bool goes_on = true;
  bool is_call = false;
  bool is_filler = false;
};

class FlowReader {
 public:
  FlowReader(uint16_t machine, const CodeReader& read_code) : read_code_(read_code) {
    const bool is_wide = machine == EM_X86_64;
    ZydisDecoderInit(&decoder_, is_wide ? ZYDIS_MACHINE_MODE_LONG_64 : ZYDIS_MACHINE_MODE_LEGACY_32,
                     is_wide ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
  }

  std::optional<RoutineStep> step_at(uint64_t address) {
    if (!loaded_.contains(address) || loaded_.end - address < ZYDIS_MAX_INSTRUCTION_LENGTH) {
      load(address);
    }
    ZydisDecodedInstruction decoded;
    if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder_, nullptr,
                                                    &window_[address - loaded_.start],
                                                    loaded_.end - address, &decoded))) {
      return std::nullopt;
    }
    const ZydisInstructionCategory kind = decoded.meta.category;
    const bool traps = decoded.mnemonic == ZYDIS_MNEMONIC_UD2 ||
                       decoded.mnemonic == ZYDIS_MNEMONIC_HLT ||
                       decoded.mnemonic == ZYDIS_MNEMONIC_INT3;
    RoutineStep step{
        .end = address + decoded.length,
        .goes_on = kind != ZYDIS_CATEGORY_RET && kind != ZYDIS_CATEGORY_UNCOND_BR && !traps,
        .is_call = kind == ZYDIS_CATEGORY_CALL || kind == ZYDIS_CATEGORY_SYSCALL,
        .is_filler = decoded.mnemonic == ZYDIS_MNEMONIC_NOP};
    if (decoded.raw.imm[0].is_relative && !step.is_call) {
      step.target = step.end + static_cast<uint64_t>(decoded.raw.imm[0].value.s);
    }
    return step;
  }

 private:
  void load(uint64_t address) {
    size_t size = 0;
    while (size < window_.size()) {
      const size_t count =
          read_code_(ElfAddress(address + size), MutableBytes(window_).subspan(size));
      if (count == 0) break;
      size += count;
    }
    loaded_ = range_of(address, size);
  }

  const CodeReader& read_code_;
  ZydisDecoder decoder_{};
  std::array<std::byte, 512> window_{};
  AddressRange loaded_;
};

// A jump ahead is a tail call, unless the code there branches back to what was jumped over, as the
// test at the foot of a loop does.
bool comes_back(FlowReader& code, AddressRange skipped, uint64_t limit) {
  constexpr int kMaxSteps = 8;
  uint64_t address = skipped.end;
  for (int steps = 0; steps < kMaxSteps && address < limit; ++steps) {
    const std::optional<RoutineStep> step = code.step_at(address);
    if (!step || !step->goes_on) return false;
    if (step->target && skipped.contains(*step->target)) return true;
    address = step->end;
  }
  return false;
}

}  // namespace

std::optional<uint64_t> find_routine_end(uint16_t machine, const CodeReader& read_code,
                                         AddressRange room, uint64_t& patience) {
  if (!InstructionDecoder::knows(machine) || !read_code) return std::nullopt;
  FlowReader code(machine, read_code);
  uint64_t address = room.start;
  uint64_t furthest_target = 0;
  bool follows_call = false;
  for (; address < room.end && patience > 0; --patience) {
    const std::optional<RoutineStep> step = code.step_at(address);
    // Padding after a call shows that it never returns.
    if (!step || (follows_call && step->is_filler && furthest_target < address)) break;
    address = step->end;
    follows_call = step->is_call;
    if (step->target && room.contains(*step->target) &&
        (step->goes_on ||
         (*step->target > address && comes_back(code, {address, *step->target}, room.end)))) {
      furthest_target = std::max(furthest_target, *step->target);
    }
    if (!step->goes_on && furthest_target < address) break;
  }
  return address > room.start ? std::optional(std::min(address, room.end)) : std::nullopt;
}

}  // namespace kvmprof::symbols::x86
