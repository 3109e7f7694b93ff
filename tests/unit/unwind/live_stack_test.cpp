#include "kvmprof/unwind/x86/live_stack.h"

#include <map>
#include <string_view>

#include <gtest/gtest.h>

#include "orc_rows.h"

namespace kvmprof::unwind {
namespace {

using namespace std::string_view_literals;
using Addresses = std::vector<uint64_t>;

constexpr uint64_t kText = 0xffffffff81000000;
constexpr uint64_t kGenerated = kText + 0x8000;  // code without rows
constexpr uint64_t kTaskTop = 0xffffc90000014000;
constexpr uint64_t kIrqTop = 0xffffc90000105000;
constexpr uint64_t kUserRegs = kTaskTop - 168;
constexpr uint64_t kUserIp = 0x401234;
constexpr uint64_t kUserBp = 0x7ffc00000040;

// The start of a function, a place in it, and where its one call returns.
constexpr uint64_t start(uint64_t function) { return kText + (function * 0x100); }
constexpr uint64_t body(uint64_t function) { return start(function) + 0x20; }
constexpr uint64_t after_call(uint64_t function) { return start(function) + 0x40; }

class FakeKernel final : public LinuxMemory {
 public:
  explicit FakeKernel(uint64_t text = kText, size_t word_size = 8)
      : text_(range_of(text, 0x10000)), word_size_(word_size) {
    for (uint64_t at = text; at < text_.end; at += 0x100) put_code(at + 0x40 - 5, "\xe8");
  }

  void map_stack(uint64_t top, uint64_t size) { stacks_.push_back({top - size, top}); }
  void put(uint64_t address, const Addresses& words) {
    for (const uint64_t word : words) {
      put_code(address, as_text(bytes_of(word).first(word_size_)));
      address += word_size_;
    }
  }
  void put_code(uint64_t address, std::string_view code) {
    for (const char byte : code) bytes_[address++] = static_cast<uint8_t>(byte);
  }
  void put_pt_regs(uint64_t address, uint64_t ip, uint64_t cs, uint64_t sp, uint64_t bp) {
    put(address + 32, {bp});
    put(address + 128, {ip, cs, 0x246, sp, cs == 0x10 ? 0x18U : 0x2bU});
  }

  std::optional<uint64_t> read(uint64_t address, size_t size) override {
    const auto has = [&](AddressRange range) { return range.contains(address); };
    if (!has(text_) && std::ranges::none_of(stacks_, has)) return std::nullopt;
    uint64_t value = 0;
    for (size_t i = 0; i < size; ++i) value |= uint64_t{bytes_[address + i]} << (8 * i);
    return value;
  }
  bool is_code(uint64_t address) override { return text_.contains(address); }
  const OrcTable* orc_table_at(uint64_t address) const override {
    return orc && address < kGenerated ? &*orc : nullptr;
  }
  std::optional<uint64_t> function_start(uint64_t address) const override {
    return has_symbols ? std::optional(address - (address % 0x100)) : std::nullopt;
  }

  std::optional<OrcTable> orc;
  bool has_symbols = false;

 private:
  AddressRange text_;
  size_t word_size_;
  std::vector<AddressRange> stacks_;
  std::map<uint64_t, uint8_t> bytes_;
};

X86Registers at(uint64_t ip, uint64_t sp, uint64_t bp,
                const X86Registers::Abi& abi = X86Registers::kAbi64) {
  X86Registers registers(abi);
  registers.set(abi.ip, ip);
  registers.set(abi.sp, sp);
  registers.set(abi.bp, bp);
  return registers;
}

class LinuxStack : public testing::Test {
 public:
  LinuxStack() {
    kernel.map_stack(kTaskTop, 16384);
    kernel.map_stack(kIrqTop, 16384);
  }

  Addresses walk(LinuxUnwind method, const X86Registers& registers, size_t max_frames = 127) {
    Addresses addresses;
    end = walk_linux_stack(method, registers, kernel, entry_code, max_frames, addresses);
    return addresses;
  }
  void expect_user() const {
    ASSERT_TRUE(end.user);
    EXPECT_EQ(end.user->ip(), kUserIp);
    EXPECT_EQ(end.user->get(end.user->abi().bp), kUserBp);
  }

  FakeKernel kernel;
  LinuxEntryCode entry_code;
  LinuxStackEnd end;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): GoogleTest has no other way
class Orc : public LinuxStack, public testing::WithParamInterface<OrcFormat> {
 public:
  // Function n has `rows[n]` for its body, and the usual row for its first bytes.
  void describe(const std::vector<TestRow>& rows) {
    TestOrcTable table(GetParam(), kText + 0x100000);
    for (size_t function = 0; function < rows.size(); ++function) {
      table.add(start(function), {"call", "sp", 8});
      table.add(start(function) + 0x10, rows[function]);
    }
    table.add(start(rows.size()), {"end"});
    ASSERT_EQ(probe_orc_format(table.rows), GetParam());
    kernel.orc.emplace(GetParam(), table.start, SharedBytes(table.addresses),
                       SharedBytes(table.rows));
  }
  Addresses walk(const X86Registers& registers) {
    return LinuxStack::walk(LinuxUnwind::Orc, registers);
  }
};

INSTANTIATE_TEST_SUITE_P(Formats, Orc,
                         testing::Values(OrcFormat::Linux4Dot14, OrcFormat::Linux6Dot3,
                                         OrcFormat::Linux6Dot4, OrcFormat::Linux7Dot1));

TEST_P(Orc, PassesOverStaleAddressesIntoUserSpace) {
  describe({{"call", "sp", 32, "previous sp", -16}, {"call", "bp", 16}, {"regs", "sp", 0}});
  const uint64_t sp = kUserRegs - 128;
  kernel.put(sp, {after_call(9), after_call(8), kUserRegs - 16, after_call(1), after_call(7)});
  kernel.put(kUserRegs - 8, {after_call(2)});
  kernel.put_pt_regs(kUserRegs, kUserIp, 0x33, kUserBp - 32, kUserBp);
  EXPECT_EQ(walk(at(body(0), sp, 1234)), (Addresses{body(0), after_call(1), after_call(2)}));
  EXPECT_EQ(end.stop, StopReason::Complete);
  expect_user();
}

TEST_P(Orc, LeavesTheInterruptStackAndTakesTheInterruptedAddressExactly) {
  // The interrupt came at the first byte of function 3, and the row before that is another.
  describe({{"call", "sp indirect", 24},
            {"regs", "sp", 0},
            {"call", "sp", 800},
            {"undefined"},
            {"end"}});
  const uint64_t regs = kTaskTop - 1024;
  kernel.put(kIrqTop - 8, {regs - 24});
  kernel.put(regs - 8, {after_call(1)});
  kernel.put_pt_regs(regs, start(3), 0x10, regs + 200, 0);
  kernel.put(regs + 200, {after_call(4)});
  EXPECT_EQ(walk(at(body(0), kIrqTop - 8, 0)),
            (Addresses{body(0), after_call(1), start(3), after_call(4)}));
  EXPECT_EQ(end.stop, StopReason::Complete);
  EXPECT_FALSE(end.user);
}

TEST_P(Orc, TakesOtherRegistersFromTheVcpuAndFromPtRegs) {
  const std::vector<std::pair<std::string_view, std::pair<size_t, uint64_t>>> bases = {
      {"ax", {0, 80}}, {"dx", {1, 96}}, {"di", {5, 112}}, {"r10", {10, 56}}, {"r13", {13, 16}}};
  for (const auto& [name, place] : bases) {
    describe({{"call", name, 0}, {"regs", "sp", 0}, {"end"}});
    const uint64_t regs = kTaskTop - 1024;
    kernel.put(regs - 8, {after_call(1)});
    kernel.put(regs, Addresses(15, 0));
    kernel.put_pt_regs(regs, body(0), 0x10, regs + 200, 0);
    kernel.put(regs + place.second, {regs + 308});
    kernel.put(regs + 300, {after_call(2)});
    X86Registers registers = at(body(0), regs - 64, 0);
    registers.set(place.first, regs);
    EXPECT_EQ(walk(registers), (Addresses{body(0), after_call(1), body(0), after_call(2)})) << name;
  }
}

TEST_P(Orc, ForgetsOtherRegistersAcrossACall) {
  describe({{"call", "sp", 8}, {"call", "r10", 0}});
  kernel.put(kTaskTop - 512, {after_call(1), after_call(5)});
  X86Registers registers = at(body(0), kTaskTop - 512, 0);
  registers.set(10, kTaskTop - 496);
  EXPECT_EQ(walk(registers), (Addresses{body(0), after_call(1)}));
  EXPECT_EQ(end.stop, StopReason::BadRule);
}

TEST_P(Orc, FollowsARealignedStackToTheProcessorsFrame) {
  describe({{"call", "bp indirect", -8, "bp", 0}, {"iret", "sp", 8}});
  const uint64_t bp = kIrqTop - 256;
  kernel.put(bp - 8, {kIrqTop - 48, kUserBp});
  kernel.put(kIrqTop - 56, {after_call(1), 0, kUserIp, 0x33, 0x246, kUserBp - 8, 0x2b});
  EXPECT_EQ(walk(at(body(0), bp - 64, bp)), (Addresses{body(0), after_call(1)}));
  expect_user();
}

TEST_P(Orc, UsesFramePointersOnlyInCodeWithoutRows) {
  describe({{"undefined"}, {"end"}});
  const uint64_t bp = kTaskTop - 512;
  kernel.put(bp, {0, after_call(1)});
  EXPECT_EQ(walk(at(kGenerated, bp - 32, bp)), (Addresses{kGenerated, after_call(1)}));
  EXPECT_EQ(walk(at(body(0), bp - 32, bp)), Addresses{body(0)});
  kernel.put(bp, {0, start(1)});
  EXPECT_EQ(walk(at(kGenerated, bp - 32, bp)), Addresses{kGenerated});
}

TEST_P(Orc, LeavesARetpolineByTheCallThatLedThere) {
  describe({{"undefined"}, {"end"}, {"end"}});
  const uint64_t sp = kTaskTop - 512;
  kernel.put(after_call(1) - 4, {body(0) - after_call(1)});
  kernel.put(sp - 8, {start(2), after_call(1)});
  EXPECT_EQ(walk(at(body(0), sp, 0)), (Addresses{body(0), after_call(1)}));
  EXPECT_EQ(walk(at(body(0) + 10, sp - 8, 0)), (Addresses{body(0) + 10, after_call(1)}));
  EXPECT_EQ(walk(at(body(0), sp - 8, 0)), Addresses{body(0)});
}

TEST_P(Orc, EndsALoopOfPtRegs) {
  describe({{"regs", "sp", 0}});
  kernel.put_pt_regs(kIrqTop - 512, body(0), 0x10, kTaskTop - 512, 0);
  kernel.put_pt_regs(kTaskTop - 512, body(0), 0x10, kIrqTop - 512, 0);
  EXPECT_LT(walk(at(body(0), kIrqTop - 512, 0)).size(), 20);
  EXPECT_EQ(end.stop, StopReason::NoProgress);
}

TEST_P(Orc, FindsUserSpaceFromASystemCallsFirstInstructions) {
  describe({{"end"}});
  entry_code.syscall = {start(0), start(1)};
  X86Registers registers = at(body(0), kUserBp - 32, kUserBp);
  registers.set(2, kUserIp);
  EXPECT_EQ(walk(registers), Addresses{body(0)});
  expect_user();
  EXPECT_EQ(end.user->sp(), kUserBp - 32);
}

TEST_P(Orc, GivesA32BitProgramItsOwnRegisters) {
  describe({{"regs", "sp", 0}});
  kernel.put_pt_regs(kUserRegs, kUserIp, 0x23, 0xff001000, 0xff001020);
  walk(at(body(0), kUserRegs, 0));
  ASSERT_TRUE(end.user);
  EXPECT_EQ(end.user->abi().word_size, 4);
  EXPECT_EQ(end.user->ip(), kUserIp);
  EXPECT_EQ(end.user->sp(), 0xff001000);
  EXPECT_EQ(end.user->get(X86Registers::kAbi32.bp), 0xff001020);
}

TEST_F(LinuxStack, OldEntryCodeAddsToSpBeforeItLoads) {
  TestOrcTable table(OrcFormat::Linux4Dot14, kText + 0x100000);
  table.add(start(0), {"regs", "sp indirect", 8});
  kernel.orc.emplace(OrcFormat::Linux4Dot14, table.start, SharedBytes(table.addresses),
                     SharedBytes(table.rows));
  const uint64_t regs = kTaskTop - 1024;
  kernel.put(kIrqTop - 16, {after_call(7), regs});
  kernel.put_pt_regs(regs, kUserIp, 0x33, kUserBp - 8, kUserBp);
  walk(LinuxUnwind::Orc, at(body(0), kIrqTop - 16, 0));
  expect_user();
}

TEST(OrcTable, PrefersARealRowToATerminatorAndRefusesOtherData) {
  TestOrcTable table(OrcFormat::Linux6Dot4, kText + 0x100000);
  table.add(start(1), {"call", "sp", 8});
  table.add(start(1), {"undefined"});
  const OrcTable orc(OrcFormat::Linux6Dot4, table.start, SharedBytes(table.addresses),
                     SharedBytes(table.rows));
  EXPECT_EQ(orc.row_at(start(1)).kind, OrcRow::Kind::Call);
  EXPECT_EQ(orc.row_at(start(1) - 1).kind, OrcRow::Kind::Undefined);
  EXPECT_FALSE(probe_orc_format(ByteBuffer(600)));
  EXPECT_FALSE(probe_orc_format({}));
}

// Function 0 runs on the interrupt stack, for entry code 1. It interrupted 2 in system call 3.
class InterruptedSyscall : public LinuxStack {
 public:
  InterruptedSyscall() {
    const uint64_t regs = kTaskTop - 1024;
    kernel.put(kIrqTop - 64, {after_call(9), start(8), regs - 16, after_call(5)});
    kernel.put(kIrqTop - 8, {regs - 16});
    kernel.put(regs - 16, {regs + 1, after_call(1)});
    kernel.put_pt_regs(regs, body(2), 0x10, regs + 200, kUserRegs - 16);
    kernel.put(kUserRegs - 16, {0, after_call(3)});
    kernel.put_pt_regs(kUserRegs, kUserIp, 0x33, kUserBp - 8, kUserBp);
  }
  const X86Registers registers = at(body(0), kIrqTop - 64, kIrqTop - 48);
};

TEST_F(InterruptedSyscall, FramePointers) {
  EXPECT_EQ(walk(LinuxUnwind::FramePointers, registers),
            (Addresses{body(0), after_call(5), after_call(1), body(2), after_call(3)}));
  expect_user();
  EXPECT_EQ(walk(LinuxUnwind::FramePointers, registers, 2).size(), 2);
  EXPECT_EQ(end.stop, StopReason::DepthLimit);
}

TEST_F(InterruptedSyscall, ScanningTakesWhatFollowsACall) {
  EXPECT_EQ(walk(LinuxUnwind::Scan, registers),
            (Addresses{body(0), after_call(9), after_call(5), after_call(1), after_call(3)}));
  expect_user();
}

TEST(I386Stack, FramePointersCrossAnInterruptAndReachUserSpace) {
  constexpr uint64_t kCode = 0xc1000000;
  constexpr uint64_t kTop = 0xc2002000;
  constexpr uint64_t kUser = kTop - 8 - 68;
  constexpr uint64_t kRegs = kTop - 512;
  FakeKernel kernel(kCode, 4);
  kernel.map_stack(kTop, 8192);
  kernel.put(kRegs - 8, {kRegs & 0x7fffffff, kCode + 0x140});
  kernel.put(kRegs,
             {0, 0, 0, 0, 0, kUser - 8, 0, 0, 0, 0, 0, 0, kCode + 0x220, 0x60, 0, kRegs + 80});
  kernel.put(kUser - 8, {0xbf800010, kCode + 0x340});
  kernel.put(kUser,
             {0, 0, 0, 0, 0, 0xbf800010, 0, 0, 0, 0, 0, 0, 0x8048000, 0x73, 0, 0xbf800000, 0x7b});
  Addresses addresses;
  const LinuxStackEnd end = walk_linux_stack(
      LinuxUnwind::FramePointers, at(kCode + 0x20, kRegs - 32, kRegs - 8, X86Registers::kAbi32),
      kernel, {}, 127, addresses);
  EXPECT_EQ(addresses, (Addresses{kCode + 0x20, kCode + 0x140, kCode + 0x220, kCode + 0x340}));
  ASSERT_TRUE(end.user);
  EXPECT_EQ(end.user->ip(), 0x8048000);
  EXPECT_EQ(end.user->get(X86Registers::kAbi32.bp), 0xbf800010);
}

TEST_F(LinuxStack, AFunctionWithoutItsFrameYetHidesNoCaller) {
  const uint64_t sp = kTaskTop - 512;
  kernel.put_code(start(0), "\xf3\x0f\x1e\xfa\x0f\x1f\x44\x00\x00\x55\x48\x89\xe5\x5d\xc3"sv);
  kernel.put(sp - 8, {sp + 32, after_call(1)});
  kernel.put(sp + 32, {0, after_call(2)});
  for (const auto& [offset, pushed] :
       std::map<uint64_t, uint64_t>{{0, 0}, {9, 0}, {10, 8}, {14, 0}}) {
    Addresses addresses;
    const uint64_t ip = start(0) + offset;
    EXPECT_EQ(walk_frame_pointers(at(ip, sp - pushed, sp + 32), kernel, 127, addresses),
              StopReason::Complete);
    EXPECT_EQ(addresses, (Addresses{ip, after_call(1), after_call(2)})) << offset;
  }
}

TEST_F(LinuxStack, ALeafHidesNoCallerAndAFrameGetsNoStaleOne) {
  const uint64_t sp = kTaskTop - 512;
  kernel.has_symbols = true;
  kernel.put(sp, {after_call(1)});
  kernel.put(sp + 32, {0, after_call(2)});
  const auto walk_from = [&](uint64_t ip) {
    return walk(LinuxUnwind::FramePointers, at(ip, sp, sp + 32));
  };
  EXPECT_EQ(walk_from(body(0)), (Addresses{body(0), after_call(1), after_call(2)}));

  // This one makes its frame only once it has seen that it needs one.
  kernel.put_code(body(0) + 4, "\x55\x48\x89\xe5");
  EXPECT_EQ(walk_from(body(0)), (Addresses{body(0), after_call(1), after_call(2)}));
  EXPECT_EQ(walk_from(body(0) + 16), (Addresses{body(0) + 16, after_call(2)}));

  kernel.put(sp, {body(1)});
  EXPECT_EQ(walk_from(body(0)), (Addresses{body(0), after_call(2)}));
}

TEST_F(LinuxStack, ARetpolineIsNotItsOwnCaller) {
  const uint64_t sp = kTaskTop - 512;
  kernel.has_symbols = true;
  kernel.put_code(start(0), "\xe8\x01\0\0\0\xcc\x48\x89\x04\x24\xc3"sv);
  kernel.put_code(after_call(1) - 4,
                  as_text(bytes_of(static_cast<uint32_t>(start(0) - after_call(1)))));
  kernel.put(sp, {start(0) + 5, after_call(1)});
  kernel.put(sp + 32, {0, after_call(2)});
  EXPECT_EQ(walk(LinuxUnwind::FramePointers, at(start(0) + 6, sp, sp + 32)),
            (Addresses{start(0) + 6, after_call(1), after_call(2)}));
}

TEST_F(LinuxStack, AReturnThroughAThunkHidesNoCaller) {
  const uint64_t sp = kTaskTop - 512;
  // A sealed function that jumps to a plain thunk; another that jumps to AMD's against SRSO.
  kernel.put_code(start(0), "\x0f\x1f\x40\xd6\x55\x48\x89\xe5\x5d\xe9\0\0\0\0\xc3"sv);
  kernel.put_code(start(0) + 15, "\xe9\0\0\0\0\xe8\x02\0\0\0\x0f\x0b\x48\x8d\x64\x24\x08\xc3"sv);
  kernel.put(sp - 8, {start(0) + 25, after_call(1)});
  kernel.put(sp + 32, {0, after_call(2)});
  for (const auto& [offset, pushed] :
       std::map<uint64_t, uint64_t>{{0, 0}, {9, 0}, {15, 0}, {20, 0}, {27, 8}}) {
    Addresses addresses;
    const uint64_t ip = start(0) + offset;
    walk_frame_pointers(at(ip, sp - pushed, sp + 32), kernel, 127, addresses);
    EXPECT_EQ(addresses, (Addresses{ip, after_call(1), after_call(2)})) << offset;
  }
}

TEST_F(LinuxStack, ScanningKnowsEachFormOfCall) {
  const std::map<std::string_view, bool> is_call = {{"\xff\xd0", true},
                                                    {"\xff\x13", true},
                                                    {"\xff\x50\x08", true},
                                                    {"\xff\x14\x24", true},
                                                    {"\xff\x54\x24\x08", true},
                                                    {"\xff\x15\x01\x02\x03\x04", true},
                                                    {"\xff\x90\x01\x02\x03\x04", true},
                                                    {"\xff\x14\xc5\x01\x02\x03\x04", true},
                                                    {"\xff\xe0", false},
                                                    {"\xe9\x01\x02\x03\x04", false},
                                                    {"\xff\xd0\x90", false}};
  uint64_t end_of_code = start(1);
  for (const auto& [code, expected] : is_call) {
    end_of_code += 0x100;
    kernel.put_code(end_of_code - code.size(), code);
    kernel.put(kTaskTop - 8, {end_of_code});
    Addresses addresses;
    scan_stack(at(body(0), kTaskTop - 8, 0), kTaskTop, kernel, 127, addresses);
    EXPECT_EQ(addresses.size(), expected ? 2 : 1) << testing::PrintToString(code);
  }
}

}  // namespace
}  // namespace kvmprof::unwind
