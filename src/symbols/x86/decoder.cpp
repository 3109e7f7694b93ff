#include "x86/decoder.h"

#include <elf.h>

#include <array>
#include <span>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include "kvmprof/base/text.h"

namespace kvmprof::symbols::x86 {
namespace {

constexpr auto kLikeObjdump = std::to_array<std::pair<ZydisFormatterProperty, ZyanUPointer>>({
    {ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE},
    {ZYDIS_FORMATTER_PROP_FORCE_RELATIVE_RIPREL, ZYAN_TRUE},
    {ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE, ZYDIS_PADDING_DISABLED},
    {ZYDIS_FORMATTER_PROP_ADDR_PADDING_RELATIVE, ZYDIS_PADDING_DISABLED},
    {ZYDIS_FORMATTER_PROP_DISP_PADDING, ZYDIS_PADDING_DISABLED},
    {ZYDIS_FORMATTER_PROP_IMM_PADDING, ZYDIS_PADDING_DISABLED},
});

void find_targets(const ZydisDecodedInstruction& instruction,
                  std::span<const ZydisDecodedOperand> operands, uint64_t address,
                  DecodedInstruction& decoded) {
  if ((instruction.attributes & ZYDIS_ATTRIB_IS_RELATIVE) == 0) return;
  for (const ZydisDecodedOperand& operand : operands) {
    ZyanU64 target = 0;
    if (ZYAN_FAILED(ZydisCalcAbsoluteAddress(&instruction, &operand, address, &target))) continue;
    (operand.type == ZYDIS_OPERAND_TYPE_MEMORY ? decoded.data_target : decoded.branch_target) =
        target;
  }
}

bool may_branch(const ZydisDecodedInstruction& instruction) {
  const ZydisInstructionCategory category = instruction.meta.category;
  return instruction.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE || category == ZYDIS_CATEGORY_RET ||
         category == ZYDIS_CATEGORY_SYSCALL || category == ZYDIS_CATEGORY_SYSRET ||
         category == ZYDIS_CATEGORY_INTERRUPT;
}

// AT&T marks the operand of an indirect branch with a star, which Zydis 4.0 leaves out.
void mark_if_indirect(const ZydisDecodedInstruction& instruction, DecodedInstruction& decoded) {
  const bool branches =
      instruction.mnemonic == ZYDIS_MNEMONIC_CALL || instruction.mnemonic == ZYDIS_MNEMONIC_JMP;
  if (!branches || decoded.branch_target || decoded.text.find('*') != std::string::npos ||
      instruction.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR) {
    return;
  }
  decoded.text.insert(decoded.text.rfind(' ') + 1, 1, '*');
}

// As objdump writes it: operands in a column, and a branch's target in bare hexadecimal.
void lay_out(DecodedInstruction& decoded) {
  std::string_view rest = decoded.text;
  if (decoded.branch_target) {
    const std::string_view mnemonic = rest.substr(0, rest.rfind(' '));
    decoded.text = fmt::format("{:6} {:x}", mnemonic, *decoded.branch_target);
    return;
  }
  const std::string_view mnemonic = take_until(rest, ' ');
  if (rest.empty()) return;
  decoded.text = fmt::format("{:6} {}", mnemonic, join(split(rest, ','), ","));
}

}  // namespace

bool InstructionDecoder::knows(uint16_t machine) {
  return machine == EM_X86_64 || machine == EM_386;
}

InstructionDecoder::InstructionDecoder(uint16_t machine, AssemblySyntax syntax) : syntax_(syntax) {
  if (machine == EM_X86_64) {
    ZydisDecoderInit(&decoder_, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  } else {
    ZydisDecoderInit(&decoder_, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32);
  }
  ZydisFormatterInit(&formatter_, syntax == AssemblySyntax::Att ? ZYDIS_FORMATTER_STYLE_ATT
                                                                : ZYDIS_FORMATTER_STYLE_INTEL);
  for (const auto& [property, value] : kLikeObjdump) {
    ZydisFormatterSetProperty(&formatter_, property, value);
  }
}

DecodedInstruction InstructionDecoder::decode(Bytes code, uint64_t address) const {
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands{};
  std::array<char, 256> text{};
  if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder_, code.data(), code.size(), &instruction,
                                         operands.data())) ||
      ZYAN_FAILED(ZydisFormatterFormatInstruction(&formatter_, &instruction, operands.data(),
                                                  instruction.operand_count_visible, text.data(),
                                                  text.size(), address, nullptr))) {
    return {};
  }
  DecodedInstruction decoded{
      .size = instruction.length, .text = text.data(), .branches = may_branch(instruction)};
  find_targets(instruction, std::span(operands).first(instruction.operand_count_visible), address,
               decoded);
  if (syntax_ == AssemblySyntax::Att) mark_if_indirect(instruction, decoded);
  lay_out(decoded);
  return decoded;
}

}  // namespace kvmprof::symbols::x86
