#include "x86/cursor.h"

#include <dwarf.h>

#include <vector>

#include <gtest/gtest.h>

namespace kvmprof::unwind {
namespace {

constexpr X86Registers::Abi kAbi = X86Registers::kAbi64;
constexpr uint8_t kRbx = 3;
constexpr uint64_t kSp = 0x7000;
constexpr uint64_t kIp = 0x100b;

struct Stack {
  explicit Stack(std::vector<uint64_t> contents, bool cut = false)
      : words(std::move(contents)), memory(kSp, std::as_bytes(std::span(words)), cut) {
    registers.set(kAbi.sp, kSp);
    registers.set(kAbi.ip, kIp);
  }

  std::vector<uint64_t> words;
  StackCopy memory;
  X86Registers registers{kAbi};
};

FrameRule call(uint8_t cfa_register, int32_t cfa_offset) {
  return {.kind = FrameRule::Kind::Call,
          .cfa_register = cfa_register,
          .cfa_offset = cfa_offset,
          .saved = {{kAbi.ip, -8}}};
}

FrameRule call(Expression cfa) {
  FrameRule rule = call(0, 0);
  rule.cfa_expression = std::move(cfa);
  return rule;
}

Operation constant(uint64_t value) { return {.code = DW_OP_constu, .operand = value}; }

TEST(Cursor, FindsAFrameThroughARegisterThatACalleeSaved) {
  Stack stack({kSp + 24, 0x2001, 0, 0x3001});
  X86Cursor cursor(stack.registers, stack.memory);
  FrameRule saves_rbx = call(kAbi.sp, 16);
  saves_rbx.saved.push_back({kRbx, -16});
  ASSERT_EQ(cursor.step_by_rule(saves_rbx), std::nullopt);
  EXPECT_EQ(cursor.address(), 0x2000U);
  ASSERT_EQ(cursor.step_by_rule(call(kRbx, 8)), std::nullopt);
  EXPECT_EQ(cursor.address(), 0x3000U);
}

TEST(Cursor, KeepsARegisterThatAnEpilogueHasPopped) {
  Stack stack({0x2001, 0, 0x3001});
  stack.registers.set(kAbi.bp, kSp + 8);
  X86Cursor cursor(stack.registers, stack.memory);
  FrameRule at_ret = call(kAbi.sp, 8);
  at_ret.saved.push_back({kAbi.bp, -16});
  ASSERT_EQ(cursor.step_by_rule(at_ret), std::nullopt);
  ASSERT_EQ(cursor.step_by_rule(call(kAbi.bp, 16)), std::nullopt);
  EXPECT_EQ(cursor.ip(), 0x3001U);
}

TEST(Cursor, RunsTheExpressionOfAPlt) {
  // sp + 8, and 8 more from the eleventh byte of an entry on.
  const FrameRule rule = call({{DW_OP_bregx, kAbi.sp, 8},
                               {DW_OP_bregx, kAbi.ip, 0},
                               constant(15),
                               {DW_OP_and},
                               constant(11),
                               {DW_OP_ge},
                               constant(3),
                               {DW_OP_shl},
                               {DW_OP_plus}});
  for (const auto& [ip, caller] : {std::pair(0x1006U, 0x2001U), std::pair(0x100bU, 0x3001U)}) {
    Stack stack({0x2001, 0x3001});
    stack.registers.set(kAbi.ip, ip);
    X86Cursor cursor(stack.registers, stack.memory);
    ASSERT_EQ(cursor.step_by_rule(rule), std::nullopt);
    EXPECT_EQ(cursor.ip(), caller);
  }
}

TEST(Cursor, TellsWhyItStopped) {
  const auto stop = [](const FrameRule& rule, bool cut = false) {
    Stack stack({0x2001, 0}, cut);
    return X86Cursor(stack.registers, stack.memory).step_by_rule(rule);
  };
  EXPECT_EQ(stop(call(kAbi.sp, 16)), StopReason::Complete);
  EXPECT_EQ(stop(call(kAbi.sp, 24), true), StopReason::StackCut);
  EXPECT_EQ(stop(call(kAbi.sp, 24)), StopReason::Unreadable);
  EXPECT_EQ(stop(call(kAbi.sp, -8), true), StopReason::Unreadable);
  EXPECT_EQ(stop(call(kRbx, 8)), StopReason::BadRule);
  EXPECT_EQ(stop(call({{.code = DW_OP_skip, .operand = 0}})), StopReason::BadRule);
}

TEST(Cursor, LetsOnlyOneSignalFrameGoBack) {
  Stack stack({0x2001});
  X86Cursor cursor(stack.registers, stack.memory);
  FrameRule rule = call({constant(kSp + 8)});
  rule.kind = FrameRule::Kind::Signal;
  ASSERT_EQ(cursor.step_by_rule(rule), std::nullopt);
  EXPECT_EQ(cursor.address(), 0x2001U);
  EXPECT_EQ(cursor.step_by_rule(rule), std::nullopt);
  EXPECT_EQ(cursor.step_by_rule(rule), StopReason::NoProgress);
}

}  // namespace
}  // namespace kvmprof::unwind
