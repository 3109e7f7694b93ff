#include "x86/cursor.h"

#include <bit>
#include <utility>

namespace kvmprof::unwind {

X86Cursor::Stop X86Cursor::step_by_rule(const FrameRule& rule) {
  if (rule.kind == FrameRule::Kind::Outermost) return StopReason::Complete;
  if (rule.kind == FrameRule::Kind::Unusable) return StopReason::BadRule;
  uint64_t cfa = 0;
  if (rule.cfa_expression.empty()) {
    const std::optional<uint64_t> base = registers_.get(rule.cfa_register);
    if (!base) return StopReason::BadRule;
    cfa = registers_.wrap(*base + static_cast<uint64_t>(rule.cfa_offset));
  } else {
    const auto computed = evaluator_.evaluate(rule.cfa_expression, registers_, std::nullopt);
    if (!computed) return evaluator_.failure();
    cfa = *computed;
  }

  const uint64_t callee_sp = registers_.sp();
  if (rule.computed.empty()) {
    registers_.set(registers_.abi().sp, cfa);
  } else if (const Stop stop = restore_computed(rule, cfa)) {
    return stop;
  }
  for (const auto [number, offset] : rule.saved) {
    const uint64_t address = registers_.wrap(cfa + static_cast<uint64_t>(offset));
    if (const Stop stop = restore_saved(number, address, callee_sp)) return stop;
  }

  for (unsigned left = rule.forgotten; left != 0; left &= left - 1)
    registers_.forget(static_cast<size_t>(std::countr_zero(left)));

  const bool is_signal = rule.kind == FrameRule::Kind::Signal;
  if (const Stop stop = check_progress(callee_sp, is_signal)) return stop;
  if (ip() == 0 && !is_signal) return StopReason::Complete;
  interrupted_ = is_signal;
  by_frame_pointer_ = false;
  return std::nullopt;
}

X86Cursor::Stop X86Cursor::step_by_frame_pointer(absl::FunctionRef<bool(uint64_t)> is_code) {
  const X86Registers::Abi& abi = registers_.abi();
  const uint64_t word = abi.word_size;
  const std::optional<uint64_t> bp = registers_.get(abi.bp);
  // Zero ends a chain of frame pointers, but elsewhere it is just a number.
  if (bp == 0 && by_frame_pointer_) return StopReason::Complete;
  if (!bp || *bp < registers_.sp() || *bp % word != 0) return StopReason::NoUnwindInfo;

  const std::optional<uint64_t> caller_bp = evaluator_.read(*bp, word);
  const std::optional<uint64_t> caller_ip = evaluator_.read(*bp + word, word);
  if (!caller_bp || !caller_ip) {
    const bool is_cut = evaluator_.failure() == StopReason::StackCut;
    return is_cut ? StopReason::StackCut : StopReason::NoUnwindInfo;
  }
  if (!is_code(*caller_ip - 1)) return StopReason::NoUnwindInfo;
  registers_.set(abi.sp, *bp + (2 * word));
  registers_.set(abi.bp, *caller_bp);
  registers_.set(abi.ip, *caller_ip);
  interrupted_ = false;
  by_frame_pointer_ = true;
  return std::nullopt;
}

bool X86Cursor::has_no_return_below_frame_pointer(absl::FunctionRef<bool(uint64_t)> is_code) {
  const uint64_t size = registers_.abi().word_size;
  const std::optional<uint64_t> bp = registers_.get(registers_.abi().bp);
  if (!bp) return false;
  for (uint64_t address = registers_.sp(); address < *bp; address += size) {
    const std::optional<uint64_t> word = evaluator_.read(address, size);
    if (!word || is_code(*word - 1)) return false;
  }
  return true;
}

X86Cursor::Stop X86Cursor::restore_computed(const FrameRule& rule, uint64_t cfa) {
  const X86Registers callee = registers_;
  registers_.set(callee.abi().sp, cfa);
  for (const auto& [number, is_value, expression] : rule.computed) {
    const std::optional<uint64_t> result = evaluator_.evaluate(expression, callee, cfa);
    if (!result) return evaluator_.failure();
    if (is_value) {
      registers_.set(number, *result);
    } else if (const Stop stop = restore_saved(number, *result, callee.sp())) {
      return stop;
    }
  }
  return std::nullopt;
}

// Evaluator::read() would do, but GCC returns its std::optional in a way that stalls the CPU.
[[gnu::always_inline]] inline X86Cursor::Stop X86Cursor::restore_saved(uint8_t number,
                                                                       uint64_t address,
                                                                       uint64_t callee_sp) {
  ByteReader near = ByteReader(window_.bytes, std::endian::little).at(address - window_.start);
  const uint64_t value = near.word(registers_.abi().word_size);
  if (!near.ok()) return restore_beyond_window(number, address, callee_sp);
  registers_.set(number, value);
  return std::nullopt;
}

X86Cursor::Stop X86Cursor::restore_beyond_window(uint8_t number, uint64_t address,
                                                 uint64_t callee_sp) {
  const X86Registers::Abi& abi = registers_.abi();
  if (const std::optional<uint64_t> value = evaluator_.read(address, abi.word_size)) {
    registers_.set(number, *value);
    return std::nullopt;
  }
  if (number == abi.ip || number == abi.sp) return evaluator_.failure();
  // Compilers go on naming the slot of a register that an epilogue has popped. A sample has nothing
  // from below sp, but then the register already holds the caller's value.
  if (address >= callee_sp) registers_.forget(number);
  return std::nullopt;
}

X86Cursor::Stop X86Cursor::check_progress(uint64_t callee_sp, bool is_signal) {
  const uint64_t sp = registers_.sp();
  if (sp > callee_sp) return std::nullopt;
  // vfork() holds its return address in a register, and so has nothing on the stack.
  if (sp == callee_sp && interrupted_ && !is_signal) return std::nullopt;
  // A thread has one alternate signal stack, which may lie anywhere.
  if (is_signal && !std::exchange(changed_stacks_, true)) return std::nullopt;
  return StopReason::NoProgress;
}

}  // namespace kvmprof::unwind
