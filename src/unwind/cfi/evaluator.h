#pragma once

#include <array>
#include <optional>

#include "kvmprof/unwind/stack_memory.h"
#include "kvmprof/unwind/stop_reason.h"
#include "kvmprof/unwind/x86/registers.h"

#include "cfi/frame_rule.h"

namespace kvmprof::unwind {

// Reads memory and runs DWARF expressions for the walk of one stack, within one budget of steps.
class Evaluator {
 public:
  explicit Evaluator(Memory& memory) : memory_(memory) {}

  std::optional<uint64_t> read(uint64_t address, size_t size) {
    const std::optional<uint64_t> value = memory_.read(address, size);
    if (!value)
      failure_ = memory_.is_cut_off(address) ? StopReason::StackCut : StopReason::Unreadable;
    return value;
  }

  // `cfa` is nothing for the expression that computes it.
  std::optional<uint64_t> evaluate(const Expression& expression, const X86Registers& registers,
                                   std::optional<uint64_t> cfa);

  // Why the last call that gave nothing did so.
  StopReason failure() const { return failure_; }

 private:
  // A signal frame takes about 40, and most frames none.
  static constexpr size_t kMaxSteps = 4096;

  bool execute(const Operation& operation, const X86Registers& registers,
               std::optional<uint64_t> cfa);
  bool push(std::optional<uint64_t> value);
  std::optional<uint64_t> pop();
  std::optional<uint64_t> peek(uint64_t depth) const;
  bool sink_top(size_t places);
  bool dereference(uint64_t size, const X86Registers& registers);

  Memory& memory_;
  StopReason failure_ = StopReason::BadRule;
  size_t steps_left_ = kMaxSteps;
  std::array<uint64_t, 16> stack_{};
  size_t height_ = 0;
};

}  // namespace kvmprof::unwind
