#include "x86/inference/code_rules.h"

#include <sys/syscall.h>
#include <ucontext.h>

#include <cstring>
#include <string>
#include <vector>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "unwind/bare_code.h"

namespace kvmprof::unwind {
namespace {

using namespace std::string_literals;

const std::string kEndbr64 = "\xf3\x0f\x1e\xfa";
const std::string kPushRax = "P";
const std::string kPushRbx = "S";
const std::string kPushRbp = "U";
const std::string kPopRbx = "[";
const std::string kPopRbp = "]";
const std::string kSetFramePointer = "\x48\x89\xe5";
const std::string kClearRbp = "\x31\xed";
const std::string kClearRax = "\x31\xc0";
const std::string kSubRaxFromRsp = "\x48\x29\xc4";
const std::string kLeave = "\xc9";
const std::string kRet = "\xc3";
const std::string kCallRax = "\xff\xd0";
const std::string kJumpRax = "\xff\xe0";
const std::string kSystemCall = "\x0f\x05";
const std::string kTrap = "\x0f\x0b";
// The offset of a callee whose code is missing.
constexpr size_t kElsewhere = 1 << 20;

std::string sub_rsp(char bytes) { return "\x48\x83\xec"s + bytes; }
std::string add_rsp(char bytes) { return "\x48\x83\xc4"s + bytes; }

class Listing {
 public:
  // Each gives the offset behind what it has added.
  size_t add(const std::string& code) { return (code_ += code).size(); }
  size_t align(size_t to = 16) { return add(std::string(to - (code_.size() % to), '\x90')); }
  size_t call(size_t target) { return add_relative("\xe8", target); }
  size_t jump(size_t target) { return add_relative("\xe9", target); }
  size_t branch(size_t target) { return add_relative("\x0f\x84", target); }

  Bytes bytes() const { return as_bytes(code_); }

 private:
  size_t add_relative(const std::string& opcode, size_t target) {
    const auto distance = static_cast<int32_t>(target - (add(opcode) + 4));
    return add(std::string(as_text(bytes_of(distance))));
  }

  std::string code_;
};

std::string rule_text(const BareCode& code, size_t offset, FramePlace place) {
  const FrameRule* rule = code.cfi().rule_at(FileOffset(BareCode::kStart + offset), place);
  if (rule == nullptr) return "none";
  constexpr X86Registers::Abi kAbi = X86Registers::kAbi64;
  std::string text =
      fmt::format("{}+{}", rule->cfa_register == kAbi.sp ? "rsp" : "rbp", rule->cfa_offset);
  for (const auto [number, slot] : rule->saved) {
    if (number == kAbi.bp) text += fmt::format(", rbp at {}", slot);
  }
  return text;
}

std::string rule_at(const Listing& listing, size_t offset) {
  return rule_text(BareCode(listing.bytes()), offset, FramePlace::Interrupted);
}

std::string rule_of_call(const Listing& listing, size_t return_offset) {
  return rule_text(BareCode(listing.bytes()), return_offset - 1, FramePlace::InCall);
}

TEST(CodeRules, FollowEachInstructionOfAFunction) {
  const std::vector<std::pair<std::string, std::string>> steps = {
      {kPushRbp, "rsp+8"},
      {kPushRbx, "rsp+16, rbp at -16"},
      {sub_rsp(24), "rsp+24, rbp at -16"},
      {kClearRbp, "rsp+48, rbp at -16"},
      {kCallRax, "rsp+48, rbp at -16"},
      {add_rsp(24), "rsp+48, rbp at -16"},
      {kPopRbx, "rsp+24, rbp at -16"},
      {kPopRbp, "rsp+16, rbp at -16"},
      {kRet, "rsp+8"}};
  Listing listing;
  for (const auto& step : steps) listing.add(step.first);
  for (size_t offset = 0; const auto& [code, rule] : steps) {
    EXPECT_EQ(rule_at(listing, offset), rule) << offset;
    offset += code.size();
  }
}

TEST(CodeRules, UseTheFramePointerOfAFrameThatVaries) {
  Listing listing;
  const size_t call = listing.add(kPushRbp + kSetFramePointer + kSubRaxFromRsp + kCallRax);
  listing.add(kLeave + kRet);
  EXPECT_EQ(rule_of_call(listing, call), "rbp+16, rbp at -16");
}

TEST(CodeRules, HaveNoneForAFrameThatVariesWithoutOne) {
  Listing listing;
  const size_t call = listing.add(kPushRbx + kSubRaxFromRsp + kCallRax);
  listing.add("\x48\x89\xdc" + kPopRbx + kRet);  // mov %rbx, %rsp
  EXPECT_EQ(rule_of_call(listing, call), "none");
}

TEST(CodeRules, DescribeALoopThatNeverEnds) {
  Listing listing;
  const size_t loop = listing.add(kEndbr64 + kPushRbx + sub_rsp(32));
  const size_t call = listing.add(kCallRax);
  listing.jump(loop);
  EXPECT_EQ(rule_of_call(listing, call), "rsp+48");
}

TEST(CodeRules, DoNotAddUpTheArgumentsOfCallsThatNeverReturn) {
  Listing listing;
  listing.add(kEndbr64 + kPushRbx + kCallRax);
  const size_t first = listing.add(kPushRax + kPushRax + kCallRax);
  const size_t second = listing.add(kPushRax + kPushRax + kCallRax);
  listing.add(kTrap);
  EXPECT_EQ(rule_of_call(listing, first), "rsp+32");
  EXPECT_EQ(rule_of_call(listing, second), "none");
}

TEST(CodeRules, DoNotRunIntoTheNextFunction) {
  Listing listing;
  const size_t call = listing.add(kEndbr64 + sub_rsp(40) + kCallRax);
  listing.add(kClearRax + kRet);
  EXPECT_EQ(rule_of_call(listing, call), "rsp+48");
}

TEST(CodeRules, AllowAnUnalignedCallOnlyOfALeaf) {
  const std::string calling_body = kPushRax + kCallRax + add_rsp(8);
  for (const bool is_leaf : {true, false}) {
    Listing listing;
    if (!is_leaf) listing.add(calling_body);
    listing.add(kRet);
    listing.align();
    listing.add(sub_rsp(16));
    const size_t call = listing.call(0);
    listing.add(add_rsp(16) + kRet);
    EXPECT_EQ(rule_of_call(listing, call), is_leaf ? "rsp+24" : "none");
  }
}

TEST(CodeRules, ReachTheCasesOfASwitch) {
  Listing listing;
  listing.add(kEndbr64 + kPushRbx + sub_rsp(16) + kJumpRax);
  const size_t plain = listing.add(kCallRax);
  listing.add(add_rsp(16) + kPopRbx + kRet);
  const size_t with_arguments = listing.add(kPushRax + kPushRax + kCallRax);
  listing.add(add_rsp(32) + kPopRbx + kRet);
  // This call never returns, so what follows knows nothing of its arguments.
  const size_t failing = listing.add(kPushRax + kPushRax + kCallRax);
  listing.add(add_rsp(16) + kPopRbx + kRet);
  EXPECT_EQ(rule_of_call(listing, plain), "rsp+32");
  EXPECT_EQ(rule_of_call(listing, with_arguments), "rsp+48");
  EXPECT_EQ(rule_of_call(listing, failing), "none");
}

TEST(CodeRules, ReachTheCasesOfAnInterpreter) {
  constexpr size_t kExit = 64;
  Listing listing;
  listing.add(kEndbr64 + kPushRbx + sub_rsp(16));
  listing.branch(kExit);
  const size_t quick_case = listing.add(kJumpRax);
  const size_t call = listing.add(kClearRax + kJumpRax + kCallRax);
  const size_t tail_call = listing.add(kJumpRax + add_rsp(16) + kPopRbx);
  listing.add(kJumpRax);
  listing.align(kExit);
  listing.add(add_rsp(16) + kPopRbx + kRet);
  EXPECT_EQ(rule_at(listing, quick_case), "rsp+32");
  EXPECT_EQ(rule_of_call(listing, call), "rsp+32");
  EXPECT_EQ(rule_at(listing, tail_call), "none");
}

TEST(CodeRules, GiveAColdPartOnlyItsOwnFunctionsFrame) {
  constexpr size_t kHot = 8192;
  constexpr size_t kRejoin = kHot + 14;
  Listing listing;
  const size_t of_another = listing.add(kTrap + kCallRax);
  const size_t own = listing.add(kCallRax);
  listing.jump(kRejoin);
  listing.align(kHot);
  listing.add(kEndbr64 + sub_rsp(56));
  ASSERT_EQ(listing.branch(of_another), kRejoin);
  listing.add(kCallRax + add_rsp(56) + kRet);
  EXPECT_EQ(rule_of_call(listing, own), "rsp+64");
  EXPECT_EQ(rule_of_call(listing, of_another), "none");
}

TEST(CodeRules, CountArgumentsThatAnEarlierCallHasLeft) {
  const std::string two_calls = kPushRax + kPushRax + kCallRax + kCallRax;
  Listing listing;
  listing.add(kEndbr64 + kPushRbx + sub_rsp(16) + kJumpRax);
  const size_t popped_late = listing.add(two_calls);
  listing.add(add_rsp(32) + kPopRbx + kRet);
  // As when it prints a message and exits. Another case follows.
  const size_t never_popped = listing.add(two_calls);
  listing.add(add_rsp(16) + kPopRbx + kRet);
  EXPECT_EQ(rule_of_call(listing, popped_late), "rsp+48");
  EXPECT_EQ(rule_of_call(listing, never_popped), "none");
}

TEST(CodeRules, EndAFunctionAtPaddingThatNoJumpExplains) {
  Listing listing;
  const size_t last = listing.add(kEndbr64 + kPushRbx + kCallRax);
  listing.align();
  const size_t without_prologue = listing.add(kClearRax + kCallRax);
  listing.add(kTrap);
  EXPECT_EQ(rule_of_call(listing, last), "rsp+16");
  EXPECT_EQ(rule_of_call(listing, without_prologue), "none");
}

TEST(CodeRules, PassThePaddingBeforeALoop) {
  const std::string start = kEndbr64 + kPushRbx + sub_rsp(16) + kCallRax;
  for (const bool has_switch : {false, true}) {
    Listing listing;
    listing.add(start);
    const size_t loop = listing.align();
    const size_t call = listing.add(has_switch ? kJumpRax + kCallRax : kCallRax);
    listing.jump(loop);
    EXPECT_EQ(rule_of_call(listing, call), "rsp+32") << has_switch;
  }
}

TEST(CodeRules, LearnThatACalleeNeverReturns) {
  Listing listing;
  listing.add(kEndbr64 + kPushRbx);
  const size_t own = listing.call(kElsewhere);
  const size_t in_another_cold_part = listing.add(kCallRax);
  listing.call(kElsewhere);
  listing.align(32);
  listing.add(kClearRax + kTrap);
  EXPECT_EQ(rule_of_call(listing, own), "rsp+16");
  EXPECT_EQ(rule_of_call(listing, in_another_cold_part), "none");
}

TEST(CodeRules, KeepAFramePointerFromTheNextFunction) {
  Listing listing;
  listing.add(kEndbr64 + kPushRbp + kSetFramePointer + char{0x48} + kClearRax);
  ASSERT_EQ(listing.call(kElsewhere), 16U);
  const size_t call = listing.add(kPushRbx + kCallRax);
  listing.add(kTrap);
  EXPECT_EQ(rule_of_call(listing, call), "none");
}

TEST(CodeRules, KeepAStartWhoseErrorPathFallsIntoItsEpilogue) {
  constexpr size_t kSwitch = 64;
  const std::string failure = kPushRax + kPushRax + kCallRax;
  const std::string epilogue = add_rsp(8) + kPopRbp + kPopRbx + kPopRbx + kPopRbx + kRet;
  Listing listing;
  listing.add(kEndbr64 + kPushRbx + sub_rsp(16) + kJumpRax);
  listing.align();
  listing.add(kEndbr64 + kPushRbx + kPushRbx + kPushRbx + kPushRbp + sub_rsp(8) + kCallRax);
  listing.branch(kSwitch);
  listing.add(failure + epilogue);
  listing.align(kSwitch);
  const size_t plain = listing.add(kJumpRax + kCallRax);
  // The way out of this one is 16 bytes short, which fits the frame of the first function.
  const size_t misled = listing.add(epilogue + kCallRax);
  listing.add(failure + add_rsp(8) + kPopRbx + kPopRbx + kPopRbx + kPopRbx + kRet);
  EXPECT_EQ(rule_of_call(listing, plain), "rsp+48, rbp at -40");
  EXPECT_EQ(rule_of_call(listing, misled), "none");
}

TEST(CodeRules, GiveACaseTheFrameOfTheNearestSwitch) {
  Listing listing;
  listing.add(kEndbr64 + kPushRbx + sub_rsp(16) + kJumpRax);
  listing.align();
  const size_t dispatch = listing.add(kEndbr64 + kPushRbx + sub_rsp(48));
  const size_t call = listing.add(kJumpRax + kCallRax);
  listing.jump(dispatch);
  EXPECT_EQ(rule_of_call(listing, call), "rsp+64");
}

TEST(CodeRules, DoNotTakeATailCallsSwitchForTheirOwn) {
  constexpr size_t kCallee = 32;
  Listing listing;
  listing.add(kEndbr64 + kPushRbx + kPushRbx + kPushRbx + kJumpRax);
  const size_t last_pop = listing.add(kCallRax + kPopRbx + kPopRbx);
  listing.add(kPopRbx);
  listing.jump(kCallee);
  listing.align(kCallee);
  listing.add(kPushRbx + kCallRax + kJumpRax);
  EXPECT_EQ(rule_at(listing, last_pop), "none");
}

TEST(CodeRules, DoNotRunIntoTheEntryCode) {
  Listing listing;
  const size_t entry = listing.add(kEndbr64 + kPushRbp + kCallRax);
  listing.add(kClearRbp + kCallRax + kTrap);
  const BareCode code(listing.bytes());
  ProgramSections program = code.cfi().program();
  const ElfAddress address(BareCode::kStart + entry);
  EXPECT_TRUE(X86CodeRules(program).rule_at(address, FramePlace::Interrupted));
  program.entry_point = address;
  EXPECT_FALSE(X86CodeRules(program).rule_at(address, FramePlace::Interrupted));
}

TEST(CodeRules, KnowThatExitNeverReturns) {
  const std::string ending = kSystemCall + kRet;
  for (const int number : {SYS_exit, SYS_exit_group, SYS_getpid}) {
    Listing listing;
    listing.add(std::string("\xb8").append(as_text(bytes_of(number))).append(ending));
    EXPECT_EQ(rule_at(listing, 0), number == SYS_getpid ? "rsp+8" : "none");
  }
}

TEST(CodeRules, KnowBothInstructionsOfASignalsTrampoline) {
  const std::string ending = kSystemCall + kRet;
  for (const std::string& move : {"\x48\xc7\xc0\x0f\0\0\0"s, "\xb8\x0f\0\0\0"s}) {
    const BareCode code(as_bytes(move + ending));
    for (const size_t offset : {size_t{0}, move.size()}) {
      const FrameRule* rule =
          code.cfi().rule_at(FileOffset(BareCode::kStart + offset), FramePlace::Interrupted);
      EXPECT_TRUE(rule != nullptr && rule->kind == FrameRule::Kind::Signal) << offset;
    }
  }
}

TEST(CodeView, AsksOnlyOnceForWhatIsMissing) {
  int reads = 0;
  const ProgramSections program{.read_code = [&](ElfAddress, MutableBytes) {
    ++reads;
    return size_t{0};
  }};
  CodeView code(program);
  code.effect_at(BareCode::kStart);
  const int first_reads = reads;
  EXPECT_EQ(code.effect_at(BareCode::kStart).length, 0);
  EXPECT_EQ(reads, first_reads);
}

TEST(CodeRules, SeeCodeThatComesLater) {
  Listing listing;
  const size_t second = listing.add(kClearRax);
  listing.jump(4096);
  listing.align(4096);
  listing.add(kPopRbx + kRet);
  BareCode code(listing.bytes());
  code.show_only(4096);
  EXPECT_EQ(rule_text(code, 0, FramePlace::Interrupted), "none");
  code.show_only(8192);
  EXPECT_EQ(rule_text(code, second, FramePlace::Interrupted), "rsp+16");
}

TEST(CodeRules, BoundTheWorkForHostileCode) {
  // Every few bytes could start a function that runs to the end, and none ever returns.
  std::string code;
  while (code.size() < (1 << 20)) code += kEndbr64;
  const BareCode bare(as_bytes(code));
  X86CodeRules rules(bare.cfi().program());
  EXPECT_FALSE(rules.rule_at(ElfAddress(BareCode::kStart + (1 << 18)), FramePlace::Interrupted));
  EXPECT_LT(rules.steps(), 2'000'000U);
}

struct Unwound {
  std::vector<uint64_t> offsets;
  StopReason reason;
  bool operator==(const Unwound&) const = default;
};

constexpr uint64_t kStackTop = 0x7000;

Unwound unwind_from(const BareCode& code, size_t offset, const std::vector<uint64_t>& words,
                    uint64_t bp = kStackTop) {
  X86Registers registers(X86Registers::kAbi64);
  registers.set(registers.abi().ip, BareCode::kStart + offset);
  registers.set(registers.abi().sp, kStackTop);
  registers.set(registers.abi().bp, bp);
  StackCopy stack(kStackTop, std::as_bytes(std::span(words)), true);
  Unwound unwound;
  unwound.reason =
      make_unwinder(UnwinderKind::Builtin)->unwind(registers, stack, code, 16, unwound.offsets);
  for (uint64_t& address : unwound.offsets) address -= BareCode::kStart;
  return unwound;
}

TEST(StepByCode, LandsOnlyBehindACall) {
  Listing listing;
  listing.add(kRet);
  listing.align();
  // Python's trampoline.
  const size_t call = listing.add(sub_rsp(8) + "\xff\xd1");
  const size_t no_call = listing.add(add_rsp(8));
  listing.add(kRet);
  const size_t calls_nothing = listing.call(1 << 24);
  listing.add(kTrap);
  const BareCode code(listing.bytes());
  const uint64_t start = BareCode::kStart;
  EXPECT_EQ(unwind_from(code, 0, {start + call, 0, start + call}),
            (Unwound{{0, call - 1, call - 1}, StopReason::StackCut}));
  for (const size_t offset : {no_call, calls_nothing}) {
    EXPECT_EQ(unwind_from(code, 0, {start + offset, 0}), (Unwound{{0}, StopReason::NoUnwindInfo}));
  }
}

TEST(StepByCode, PassesASignalFrame) {
  Listing listing;
  const size_t interrupted = listing.add(kRet);
  listing.add(kTrap);
  const size_t trampoline = listing.align();
  listing.add("\x48\xc7\xc0\x0f\0\0\0\x0f\x05"s);
  // The handler's return address, and then a ucontext_t.
  ucontext_t context{};
  const uint64_t ip = BareCode::kStart + interrupted;
  context.uc_mcontext.gregs[REG_RIP] = static_cast<greg_t>(ip);
  context.uc_mcontext.gregs[REG_RSP] = kStackTop + 4096;
  std::vector<uint64_t> words(1 + (sizeof context / 8), BareCode::kStart + trampoline);
  std::memcpy(&words[1], &context, sizeof context);
  EXPECT_EQ(unwind_from(BareCode(listing.bytes(), true), 0, words).offsets,
            (std::vector<uint64_t>{0, trampoline, interrupted}));
}

TEST(StepByCode, TrustsNoFramePointerWhereTablesHaveHoles) {
  Listing listing;
  const size_t call = listing.add(kTrap + kCallRax);
  listing.add(kTrap);
  const std::vector<uint64_t> words = {0, BareCode::kStart + call};
  EXPECT_EQ(unwind_from(BareCode(listing.bytes(), false), 0, words).offsets.size(), 2U);
  EXPECT_EQ(unwind_from(BareCode(listing.bytes(), true), 0, words),
            (Unwound{{0}, StopReason::NoUnwindInfo}));
}

TEST(StepByCode, FollowsAChainOfFramesWhereTablesHaveHoles) {
  Listing listing;
  const size_t call = listing.add(kTrap + kCallRax);
  listing.add(kTrap);
  const BareCode code(listing.bytes(), true);
  const uint64_t back = BareCode::kStart + call;
  const auto frames = [&](uint64_t local, uint64_t second_return) {
    const std::vector<uint64_t> words = {local, kStackTop + 24, back, 0, second_return};
    return unwind_from(code, 0, words, kStackTop + 8).offsets.size();
  };
  EXPECT_EQ(frames(7, back), 2U);
  EXPECT_EQ(frames(back, back), 1U) << "the local could be the true return address";
  EXPECT_EQ(frames(7, back - 1), 1U) << "the second link leads behind no call";
}

TEST(StepByCode, EndsWhereAThreadBegan) {
  Listing listing;
  listing.add(kRet);
  const size_t call = listing.add(kTrap + kCallRax);
  listing.add("\x48\x89\xc7\xb8\x3c\0\0\0\x0f\x05"s + kTrap);
  EXPECT_EQ(unwind_from(BareCode(listing.bytes(), true), 0, {BareCode::kStart + call}),
            (Unwound{{0, call - 1}, StopReason::Complete}));
}

}  // namespace
}  // namespace kvmprof::unwind
