#include "cfi/evaluator.h"

#include <dwarf.h>

#include <algorithm>
#include <bit>

namespace kvmprof::unwind {
namespace {

int64_t to_signed(uint64_t value, const X86Registers& registers) {
  return registers.abi().word_size == 8 ? static_cast<int64_t>(value) : static_cast<int32_t>(value);
}

uint64_t transform(const Operation& operation, uint64_t value, const X86Registers& registers) {
  switch (operation.code) {
    case DW_OP_plus_uconst:
      return value + operation.operand;
    case DW_OP_neg:
      return -value;
    case DW_OP_not:
      return ~value;
    default:
      return to_signed(value, registers) < 0 ? -value : value;
  }
}

std::optional<uint64_t> combine_signed(uint8_t code, int64_t left, int64_t right) {
  switch (code) {
    case DW_OP_eq:
      return left == right;
    case DW_OP_ne:
      return left != right;
    case DW_OP_lt:
      return left < right;
    case DW_OP_le:
      return left <= right;
    case DW_OP_gt:
      return left > right;
    case DW_OP_ge:
      return left >= right;
    case DW_OP_shra:
      return left >> std::min<uint64_t>(static_cast<uint64_t>(right), 63);
    case DW_OP_div:
      if (right == 0 || (right == -1 && left == INT64_MIN)) return std::nullopt;
      return left / right;
    default:
      return std::nullopt;
  }
}

std::optional<uint64_t> combine(uint8_t code, uint64_t left, uint64_t right,
                                const X86Registers& registers) {
  switch (code) {
    case DW_OP_plus:
      return left + right;
    case DW_OP_minus:
      return left - right;
    case DW_OP_mul:
      return left * right;
    case DW_OP_mod:
      return right == 0 ? std::nullopt : std::optional(left % right);
    case DW_OP_and:
      return left & right;
    case DW_OP_or:
      return left | right;
    case DW_OP_xor:
      return left ^ right;
    case DW_OP_shl:
      return right < 64 ? left << right : 0;
    case DW_OP_shr:
      return right < 64 ? left >> right : 0;
    default:
      return combine_signed(code, to_signed(left, registers), to_signed(right, registers));
  }
}

}  // namespace

std::optional<uint64_t> Evaluator::evaluate(const Expression& expression,
                                            const X86Registers& registers,
                                            std::optional<uint64_t> cfa) {
  failure_ = StopReason::BadRule;
  height_ = 0;
  uint64_t next = 0;
  for (; next < expression.size() && steps_left_ > 0; --steps_left_) {
    const Operation& operation = expression[next++];
    if (operation.code == DW_OP_skip) {
      next = operation.operand;
    } else if (operation.code == DW_OP_bra) {
      const std::optional<uint64_t> condition = pop();
      if (!condition) return std::nullopt;
      if (*condition != 0) next = operation.operand;
    } else if (!execute(operation, registers, cfa)) {
      return std::nullopt;
    }
    if (height_ > 0) stack_[height_ - 1] = registers.wrap(stack_[height_ - 1]);
  }
  return next == expression.size() ? pop() : std::nullopt;
}

bool Evaluator::execute(const Operation& operation, const X86Registers& registers,
                        std::optional<uint64_t> cfa) {
  switch (operation.code) {
    case DW_OP_nop:
      return true;
    case DW_OP_constu:
      return push(operation.operand);
    case DW_OP_call_frame_cfa:
      return push(cfa);
    case DW_OP_bregx: {
      const std::optional<uint64_t> base = registers.get(operation.register_number);
      return base && push(*base + operation.operand);
    }
    case DW_OP_dup:
      return push(peek(0));
    case DW_OP_over:
      return push(peek(1));
    case DW_OP_pick:
      return push(peek(operation.operand));
    case DW_OP_drop:
      return pop().has_value();
    case DW_OP_swap:
      return sink_top(1);
    case DW_OP_rot:
      return sink_top(2);
    case DW_OP_deref:
      return dereference(registers.abi().word_size, registers);
    case DW_OP_deref_size:
      return dereference(operation.operand, registers);
    case DW_OP_plus_uconst:
    case DW_OP_neg:
    case DW_OP_not:
    case DW_OP_abs: {
      const std::optional<uint64_t> value = pop();
      return value && push(transform(operation, *value, registers));
    }
    default: {
      const std::optional<uint64_t> right = pop();
      const std::optional<uint64_t> left = pop();
      return left && right && push(combine(operation.code, *left, *right, registers));
    }
  }
}

bool Evaluator::push(std::optional<uint64_t> value) {
  if (!value || height_ == stack_.size()) return false;
  stack_[height_++] = *value;
  return true;
}

std::optional<uint64_t> Evaluator::pop() {
  return height_ == 0 ? std::nullopt : std::optional(stack_[--height_]);
}

std::optional<uint64_t> Evaluator::peek(uint64_t depth) const {
  return depth < height_ ? std::optional(stack_[height_ - 1 - depth]) : std::nullopt;
}

bool Evaluator::sink_top(size_t places) {
  if (height_ <= places) return false;
  for (size_t at = height_ - 1; places > 0; --at, --places) std::swap(stack_[at], stack_[at - 1]);
  return true;
}

bool Evaluator::dereference(uint64_t size, const X86Registers& registers) {
  const std::optional<uint64_t> address = pop();
  return address && std::has_single_bit(size) && size <= registers.abi().word_size &&
         push(read(*address, size));
}

}  // namespace kvmprof::unwind
