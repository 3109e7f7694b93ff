// Both unwinders, on call frame information that is in no file.
#include <dwarf.h>

#include <gtest/gtest.h>

#include "cfi/frame_rule.h"
#include "unwind/fake_program.h"

namespace kvmprof::unwind {
namespace {

constexpr uint64_t kLeaf = FakeProgram::kText.start;
constexpr uint64_t kMain = kLeaf + 0x40;

// A CIE and two FDEs: the leaf has 16 bytes on the stack, and main has no caller.
SectionCopy frames_of_leaf_and_main(bool is_eh_frame) {
  SectionCopy section{ElfAddress(0x402000)};
  ByteWriter out(section.bytes);
  out.u32(16);
  out.u32(is_eh_frame ? 0 : UINT32_MAX);
  for (const uint8_t byte : std::initializer_list<uint8_t>{1, 0, 1, 0x78, 16, DW_CFA_def_cfa, 7, 8,
                                                           DW_CFA_offset | 16, 1, 0, 0})
    out.u8(byte);
  const auto add_function = [&](uint64_t start, uint8_t instruction, uint8_t operand) {
    out.u32(24);
    out.u32(is_eh_frame ? static_cast<uint32_t>(out.size()) : 0);
    out.u64(start);
    out.u64(0x40);
    for (const uint8_t byte : {instruction, operand, uint8_t{0}, uint8_t{0}}) out.u8(byte);
  };
  add_function(kLeaf, DW_CFA_def_cfa_offset, 24);
  add_function(kMain, DW_CFA_undefined, 16);
  return section;
}

class Sections : public testing::TestWithParam<UnwinderKind> {
 protected:
  static std::pair<StopReason, std::vector<uint64_t>> walk(const FakeProgram& program) {
    const std::array<uint64_t, 4> stack = {0, 0, kMain + 9, 0};
    StackCopy memory(0x7000, std::as_bytes(std::span(stack)), true);
    X86Registers registers(X86Registers::kAbi64);
    for (size_t number = 0; number < X86Registers::kAbi64.ip; ++number) registers.set(number, 1);
    registers.set(X86Registers::kAbi64.sp, 0x7000);
    registers.set(X86Registers::kAbi64.ip, kLeaf + 5);
    std::vector<uint64_t> addresses;
    const StopReason stop =
        make_unwinder(GetParam())->unwind(registers, memory, program, 8, addresses);
    return {stop, addresses};
  }
};

TEST_P(Sections, EachKindGivesTheWholeStack) {
  const std::pair whole(StopReason::Complete, std::vector<uint64_t>{kLeaf + 5, kMain + 8});
  EXPECT_EQ(walk(FakeProgram({{".eh_frame", frames_of_leaf_and_main(true)}})), whole);
  EXPECT_EQ(walk(FakeProgram({{".debug_frame", frames_of_leaf_and_main(false)}})), whole);
  EXPECT_EQ(walk(FakeProgram({}, 8, frames_of_leaf_and_main(false))), whole);
}

TEST_P(Sections, WithoutAnyTheStackEndsAtItsFirstFrame) {
  const auto [stop, addresses] = walk(FakeProgram({}));
  EXPECT_NE(stop, StopReason::Complete);
  EXPECT_EQ(addresses, std::vector<uint64_t>{kLeaf + 5});
}

TEST(CallFrameInfo, KeepsAnEpilogueApartFromTheRowThatIsRestoredAfterIt) {
  constexpr uint64_t kFunction = kMain + 0x40;
  SectionCopy frames = frames_of_leaf_and_main(true);
  ByteWriter out(frames.bytes);
  out.u32(32);
  out.u32(static_cast<uint32_t>(out.size()));
  out.u64(kFunction);
  out.u64(12);
  for (const uint8_t byte : std::initializer_list<uint8_t>{
           DW_CFA_advance_loc | 4, DW_CFA_def_cfa_offset, 24, DW_CFA_advance_loc | 4,
           DW_CFA_remember_state, DW_CFA_def_cfa_offset, 8, DW_CFA_advance_loc | 1,
           DW_CFA_restore_state, 0, 0, 0})
    out.u8(byte);
  const std::array<int32_t, 12> offsets = {8, 8, 8, 8, 24, 24, 24, 24, 8, 24, 24, 24};
  for (const size_t step : {1U, 5U, 11U}) {
    const FakeProgram program({{".eh_frame", frames}});
    for (size_t turn = 1; turn <= offsets.size(); ++turn) {
      const size_t at = turn * step % offsets.size();
      const FrameRule* const rule = program.find(kFunction)->cfi->rule_at(
          FileOffset(kFunction + at), FramePlace::Interrupted);
      ASSERT_NE(rule, nullptr);
      EXPECT_EQ(rule->cfa_offset, offsets[at]) << at;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Unwinders, Sections,
                         testing::Values(UnwinderKind::Builtin, UnwinderKind::Libunwind));

}  // namespace
}  // namespace kvmprof::unwind
