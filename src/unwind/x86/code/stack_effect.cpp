#include "x86/code/stack_effect.h"

#include <Zydis/Zydis.h>

#include <array>
#include <optional>
#include <span>

namespace kvmprof::unwind {
namespace {

using DecodedOperands = std::span<const ZydisDecodedOperand>;

StackEffect effect_with(StackEffect::Kind kind, int64_t operand) {
  return {.kind = kind, .operand = static_cast<int32_t>(operand)};
}

bool is_register(const ZydisDecodedOperand& operand, ZydisRegister name) {
  return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && operand.reg.value == name;
}

bool is_relative_to(const ZydisDecodedOperand& operand, ZydisRegister base) {
  return operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.mem.base == base &&
         operand.mem.index == ZYDIS_REGISTER_NONE;
}

bool writes_register(DecodedOperands operands, ZydisRegister name) {
  for (const ZydisDecodedOperand& operand : operands) {
    if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER &&
        (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0 &&
        ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand.reg.value) == name) {
      return true;
    }
  }
  return false;
}

std::optional<StackEffect> effect_on_flow(const ZydisDecodedInstruction& instruction,
                                          const ZydisDecodedOperand& first) {
  using enum StackEffect::Kind;
  if (instruction.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR) return StackEffect();
  const bool is_direct = first.type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
  switch (instruction.meta.category) {
    case ZYDIS_CATEGORY_CALL:
      return is_direct ? effect_with(Call, first.imm.value.s) : StackEffect{IndirectCall};
    case ZYDIS_CATEGORY_COND_BR:
      return is_direct ? effect_with(Branch, first.imm.value.s) : StackEffect{Plain};
    case ZYDIS_CATEGORY_UNCOND_BR:
      if (instruction.mnemonic != ZYDIS_MNEMONIC_JMP) return StackEffect{Plain};  // xabort
      if (is_direct) return effect_with(Jump, first.imm.value.s);
      return StackEffect{is_relative_to(first, ZYDIS_REGISTER_RIP) ? Return : IndirectJump};
    case ZYDIS_CATEGORY_RET:
      return StackEffect{instruction.mnemonic == ZYDIS_MNEMONIC_RET && !is_direct ? Return : Stop};
    case ZYDIS_CATEGORY_NOP:
    case ZYDIS_CATEGORY_WIDENOP:
      return StackEffect{Nop};
    case ZYDIS_CATEGORY_INTERRUPT:
    case ZYDIS_CATEGORY_IO:
    case ZYDIS_CATEGORY_IOSTRINGOP:
      return StackEffect();
    default:
      return std::nullopt;
  }
}

std::optional<StackEffect> effect_of_move(const ZydisDecodedOperand& to,
                                          const ZydisDecodedOperand& from) {
  using enum StackEffect::Kind;
  constexpr ZydisRegister kRsp = ZYDIS_REGISTER_RSP;
  constexpr ZydisRegister kRbp = ZYDIS_REGISTER_RBP;
  if (is_register(to, kRsp) && is_register(from, kRbp)) return StackEffect{SpFromBp};
  if (is_register(to, kRbp) && is_register(from, kRsp)) return StackEffect{BpFromSp};
  if (is_register(to, kRbp) && is_relative_to(from, kRsp))
    return effect_with(LoadBp, from.mem.disp.value);
  if (is_relative_to(to, kRsp) && is_register(from, kRbp))
    return effect_with(StoreBp, to.mem.disp.value);
  return std::nullopt;
}

std::optional<StackEffect> effect_of_lea(const ZydisDecodedOperand& to,
                                         const ZydisDecodedOperand& from) {
  using enum StackEffect::Kind;
  const int64_t distance = from.mem.disp.value;
  if (is_relative_to(from, ZYDIS_REGISTER_RSP)) {
    if (is_register(to, ZYDIS_REGISTER_RSP)) return effect_with(AddToSp, distance);
    if (is_register(to, ZYDIS_REGISTER_RBP)) return effect_with(BpFromSp, distance);
  }
  if (is_relative_to(from, ZYDIS_REGISTER_RBP) && is_register(to, ZYDIS_REGISTER_RSP))
    return effect_with(SpFromBp, distance);
  return std::nullopt;
}

std::optional<StackEffect> effect_on_frame(const ZydisDecodedInstruction& instruction,
                                           const ZydisDecodedOperand& first,
                                           const ZydisDecodedOperand& second) {
  using enum StackEffect::Kind;
  const bool is_sp = is_register(first, ZYDIS_REGISTER_RSP);
  const bool is_bp = is_register(first, ZYDIS_REGISTER_RBP);
  if (instruction.operand_width != 64) return std::nullopt;
  switch (instruction.mnemonic) {
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_PUSHFQ:
      return is_bp ? StackEffect{PushBp} : effect_with(AddToSp, -8);
    case ZYDIS_MNEMONIC_POP:
      if (is_sp) return StackEffect{LoseSp};
      return is_bp ? StackEffect{PopBp} : effect_with(AddToSp, 8);
    case ZYDIS_MNEMONIC_POPFQ:
      return effect_with(AddToSp, 8);
    case ZYDIS_MNEMONIC_LEAVE:
      return StackEffect{Leave};
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
      if (!is_sp || second.type != ZYDIS_OPERAND_TYPE_IMMEDIATE) return std::nullopt;
      return effect_with(AddToSp, instruction.mnemonic == ZYDIS_MNEMONIC_ADD ? second.imm.value.s
                                                                             : -second.imm.value.s);
    case ZYDIS_MNEMONIC_CMP:
      // It ends a loop that probes a large frame page by page, whose rounds are not counted.
      if (is_sp && second.type == ZYDIS_OPERAND_TYPE_REGISTER) return StackEffect{LoseSp};
      if (is_register(second, ZYDIS_REGISTER_RSP)) return StackEffect{LoseSp};
      return std::nullopt;
    case ZYDIS_MNEMONIC_MOV:
      return effect_of_move(first, second);
    case ZYDIS_MNEMONIC_LEA:
      return effect_of_lea(first, second);
    default:
      return std::nullopt;
  }
}

StackEffect effect_of(const ZydisDecodedInstruction& instruction, DecodedOperands operands) {
  using enum StackEffect::Kind;
  if (const auto effect = effect_on_flow(instruction, operands[0])) return *effect;
  if (const auto effect = effect_on_frame(instruction, operands[0], operands[1])) return *effect;
  const ZydisMnemonic name = instruction.mnemonic;
  if (name == ZYDIS_MNEMONIC_ENDBR64) return {Endbr};
  if (name == ZYDIS_MNEMONIC_SYSCALL) return {SystemCall};
  if (name == ZYDIS_MNEMONIC_HLT || name == ZYDIS_MNEMONIC_UD0 || name == ZYDIS_MNEMONIC_UD1 ||
      name == ZYDIS_MNEMONIC_UD2) {
    return {};
  }
  operands = operands.first(instruction.operand_count);
  const bool writes_bp = writes_register(operands, ZYDIS_REGISTER_RBP);
  if (writes_register(operands, ZYDIS_REGISTER_RSP)) return {writes_bp ? Stop : LoseSp};
  return {writes_bp ? LoseBp : Plain};
}

}  // namespace

StackEffect decode_stack_effect(Bytes code) {
  // Zeros decode as an addition that no compiler writes, but they fill the gaps between code.
  if (as_text(code).starts_with(std::string_view("\0\0", 2))) return {};
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands{};
  if (code.empty() || ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, code.data(), code.size(),
                                                         &instruction, operands.data()))) {
    return {};
  }
  StackEffect effect = effect_of(instruction, operands);
  effect.length = instruction.length;
  effect.reads_through_bp =
      effect.kind != StackEffect::Kind::Nop && (is_relative_to(operands[0], ZYDIS_REGISTER_RBP) ||
                                                is_relative_to(operands[1], ZYDIS_REGISTER_RBP));
  return effect;
}

}  // namespace kvmprof::unwind
