#include "kvmprof/trace/traced_instruction.h"

#include <Zydis/Zydis.h>

#include <algorithm>

namespace kvmprof::trace {
namespace {

FlowFlags flags_of(const ZydisDecodedInstruction& instruction) {
  switch (instruction.mnemonic) {
    case ZYDIS_MNEMONIC_CALL:
      return kBranch | kCall;
    case ZYDIS_MNEMONIC_RET:
      return kBranch | kReturn;
    case ZYDIS_MNEMONIC_JMP:
      return kBranch;
    case ZYDIS_MNEMONIC_INT:
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_INT3:
      return kBranch | kCall | kInterrupt;
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_IRETQ:
    case ZYDIS_MNEMONIC_UIRET:
      return kBranch | kReturn | kInterrupt;
    case ZYDIS_MNEMONIC_SYSCALL:
    case ZYDIS_MNEMONIC_SYSENTER:
      return kBranch | kCall | kSystemCall;
    case ZYDIS_MNEMONIC_SYSRET:
    case ZYDIS_MNEMONIC_SYSEXIT:
      return kBranch | kReturn | kSystemCall;
    case ZYDIS_MNEMONIC_VMLAUNCH:
    case ZYDIS_MNEMONIC_VMRESUME:
      return kBranch | kCall | kVmEntry;
    // Zydis counts these among the branches, but a transaction has packets of its own.
    case ZYDIS_MNEMONIC_XBEGIN:
    case ZYDIS_MNEMONIC_XEND:
      return 0;
    default:
      return instruction.meta.category == ZYDIS_CATEGORY_COND_BR ? kBranch | kConditional : 0;
  }
}

ZydisDecoder decoder_for(CodeWidth width) {
  ZydisDecoder decoder;
  if (width == CodeWidth::Bits64) {
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  } else if (width == CodeWidth::Bits32) {
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32);
  } else {
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_16, ZYDIS_STACK_WIDTH_16);
  }
  return decoder;
}

}  // namespace

std::optional<TracedInstruction> classify_instruction(Bytes code, CodeWidth width) {
  const ZydisDecoder decoder = decoder_for(width);
  ZydisDecodedInstruction decoded;
  if (code.empty() || ZYAN_FAILED(ZydisDecoderDecodeInstruction(&decoder, nullptr, code.data(),
                                                                code.size(), &decoded))) {
    return std::nullopt;
  }
  TracedInstruction instruction{.size = decoded.length, .flags = flags_of(decoded)};
  std::ranges::copy(code.first(decoded.length), instruction.code.begin());
  if (instruction.flags == 0) return instruction;

  using enum TracedInstruction::Needs;
  const bool is_direct = decoded.raw.imm[0].is_relative != 0;
  instruction.needs = (instruction.flags & kConditional) != 0 ? Decision
                      : is_direct                             ? Nothing
                                                              : Target;
  instruction.is_near = decoded.meta.branch_type == ZYDIS_BRANCH_TYPE_NEAR;
  if (is_direct) instruction.distance = static_cast<int32_t>(decoded.raw.imm[0].value.s);
  return instruction;
}

}  // namespace kvmprof::trace
