#include "x86/libunwind/libunwind_vetting.h"

#include <dwarf.h>

#include "kvmprof/base/leb128.h"

namespace kvmprof::unwind {
namespace {

// libunwind blocks and unblocks signals around every allocation: four system calls for each state.
constexpr uint64_t kRememberedStateCost = 64;

void skip_operation(ByteReader& reader) {
  const uint8_t operation = reader.u8();
  if (operation >= DW_OP_lit0 && operation <= DW_OP_lit31) return;
  if (operation >= DW_OP_eq && operation <= DW_OP_ne) return;
  if (operation >= DW_OP_breg0 && operation <= DW_OP_breg31) {
    read_sleb128(reader);
    return;
  }
  switch (operation) {
    case DW_OP_deref:
    case DW_OP_dup:
    case DW_OP_drop:
    case DW_OP_over:
    case DW_OP_swap:
    case DW_OP_rot:
    case DW_OP_abs:
    case DW_OP_and:
    case DW_OP_minus:
    case DW_OP_mul:
    case DW_OP_neg:
    case DW_OP_not:
    case DW_OP_or:
    case DW_OP_plus:
    case DW_OP_shl:
    case DW_OP_shr:
    case DW_OP_shra:
    case DW_OP_xor:
    case DW_OP_nop:
      break;
    case DW_OP_const1u:
    case DW_OP_const1s:
    case DW_OP_pick:
    case DW_OP_deref_size:
      reader.skip(1);
      break;
    case DW_OP_const2u:
    case DW_OP_const2s:
      reader.skip(2);
      break;
    case DW_OP_const4u:
    case DW_OP_const4s:
      reader.skip(4);
      break;
    case DW_OP_const8u:
    case DW_OP_const8s:
      reader.skip(8);
      break;
    case DW_OP_constu:
    case DW_OP_consts:
    case DW_OP_plus_uconst:
      read_uleb128(reader);
      break;
    default:
      reader.fail();
  }
}

void skip_expression(ByteReader& reader) {
  ByteReader expression = reader.take(read_uleb128(reader));
  while (!expression.at_end()) skip_operation(expression);
  if (!expression.ok()) reader.fail();
}

// Three instructions keep an operand in the low six bits of their first byte.
uint8_t read_opcode(ByteReader& reader) {
  const uint8_t byte = reader.u8();
  return byte >= DW_CFA_advance_loc ? byte & 0xc0 : byte;
}

void skip_operands(uint8_t opcode, ByteReader& reader) {
  switch (opcode) {
    case DW_CFA_nop:
    case DW_CFA_advance_loc:
    case DW_CFA_restore:
    case DW_CFA_remember_state:
    case DW_CFA_restore_state:
      break;
    case DW_CFA_advance_loc1:
      reader.skip(1);
      break;
    case DW_CFA_advance_loc2:
      reader.skip(2);
      break;
    case DW_CFA_advance_loc4:
      reader.skip(4);
      break;
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_sf:
      read_uleb128(reader);
      [[fallthrough]];
    case DW_CFA_offset:
    case DW_CFA_restore_extended:
    case DW_CFA_undefined:
    case DW_CFA_same_value:
    case DW_CFA_def_cfa_register:
    case DW_CFA_def_cfa_offset:
    case DW_CFA_def_cfa_offset_sf:
    case DW_CFA_GNU_args_size:
      read_uleb128(reader);
      break;
    case DW_CFA_register:
      read_uleb128(reader);
      if (read_uleb128(reader) > kReturnColumn) reader.fail();
      break;
    case DW_CFA_expression:
    case DW_CFA_val_expression:
      read_uleb128(reader);
      [[fallthrough]];
    case DW_CFA_def_cfa_expression:
      skip_expression(reader);
      break;
    default:
      reader.fail();
  }
}

}  // namespace

std::optional<uint64_t> vetted_cost(Bytes instructions) {
  uint64_t cost = instructions.size();
  ByteReader reader(instructions);
  while (!reader.at_end()) {
    const uint8_t opcode = read_opcode(reader);
    if (opcode == DW_CFA_remember_state) cost += kRememberedStateCost;
    skip_operands(opcode, reader);
  }
  return reader.ok() ? std::optional(cost) : std::nullopt;
}

}  // namespace kvmprof::unwind
