#include "kvmprof/guest/x86/linux/stack_walker.h"

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"

#include "guest_image.h"
#include "orc_rows.h"

namespace kvmprof::guest {
namespace {

using Addresses = std::vector<uint64_t>;

constexpr uint64_t kText = 0xffffffff81000000;
constexpr uint64_t kFunctions = 20000;
constexpr uint64_t kOrc = kText + 0x200124;
constexpr uint64_t kIdt = 0xfffffe0000000000;
constexpr uint64_t kUserRegs = 0xffffc90000014000 - 168;
constexpr uint64_t kSp = kUserRegs - 32;
constexpr uint64_t kUserCode = 0x401000;
constexpr uint64_t kUserBp = 0x7ffc00000040;
constexpr uint64_t kUser = PageTableBuilder::kUser;
constexpr uint64_t kData = PageTableBuilder::kNoExecute;

constexpr uint64_t function(uint64_t number) { return kText + (number * 32); }
constexpr uint64_t after_call(uint64_t number) { return function(number) + 16; }

// Function 1 runs for function 2, for the system call entry 3. Function 9 ran there earlier.
// Page tables are isolated: those of the process lack the kernel.
class GuestWalk : public testing::Test {
 public:
  GuestWalk() {
    kernel->memory = ram;
    kernel->tables = kernel_space.tables();
    kernel->text = {GuestVirtual(kText), GuestVirtual(function(kFunctions))};
    for (uint64_t i = 0; i < 10; ++i) name(function(i), "f" + std::to_string(i));
    name(kText + 0x300000, "_sinittext");
    for (uint64_t i = 0; i < 10; ++i)
      kernel_space.write(GuestVirtual(after_call(i) - 5), as_bytes("\xe8"));
    for (uint64_t at = kText; at < function(kFunctions); at += kGuestPageSize)
      put(kernel_space, at, {0});

    const GuestPhysical idt = kernel_space.allocate();
    kernel_space.map(GuestVirtual(kIdt), idt, kData);
    user_space.map(GuestVirtual(kIdt), idt, kData);
    put(kernel_space, kSp, {after_call(9), after_call(2), 0, after_call(3)}, kData);
    put(kernel_space, kUserRegs + 32, {kUserBp}, kData);
    put(kernel_space, kUserRegs + 128, {kUserCode, 0x33, 0x246, kUserBp - 16, 0x2b}, kData);
    put(user_space, kUserCode, {0}, kUser);
    put(user_space, kUserBp, {kUserBp + 16, kUserCode + 0x40, 0, kUserBp}, kUser | kData);

    vcpu = {.ip = function(1) + 8,
            .cr0 = 0x80000001,
            .cr3 = user_space.tables().root.value | 0x801,
            .cr4 = 0x20020,
            .idt_base = kIdt,
            .long_mode = true,
            .code_is_64_bit = true};
    vcpu.registers[VcpuState::Sp] = kSp;
  }

  void name(uint64_t address, const std::string& symbol) {
    add_symbol(*kernel, {GuestVirtual(address), 'T', symbol});
  }
  static void put(PageTableBuilder& space, uint64_t address, const Addresses& words,
                  uint64_t flags = 0) {
    space.write(GuestVirtual(address), std::as_bytes(std::span(words)), flags);
  }
  OrcLocation put_orc(const TestOrcTable& table) {
    const GuestVirtual rows(table.start + table.addresses.size());
    kernel_space.write(GuestVirtual(table.start), table.addresses, kData);
    kernel_space.write(rows, table.rows, kData);
    return {GuestVirtual(table.start), rows, table.addresses.size() / 4};
  }
  void build_with_orc(unwind::OrcFormat format, bool data_symbols) {
    TestOrcTable table(format, kOrc);
    table.add(function(0), {"end"});
    table.add(function(1), {"call", "sp", 16});
    table.add(function(3), {"regs", "sp", 0});
    for (uint64_t i = 4; i < 2 * kFunctions; ++i)
      table.add(kText + 64 + (i * 16), {"call", "sp", 8});
    const OrcLocation location = put_orc(table);
    if (!data_symbols) return;
    name(location.addresses.value, "__start_orc_unwind_ip");
    name(location.rows.value, "__stop_orc_unwind_ip");
    name(location.rows.value, "__start_orc_unwind");
  }
  GuestUnwindPlan plan(GuestUnwind choice = GuestUnwind::Auto,
                       const GuestModules& modules = {}) const {
    return {ram, kernel, modules, choice};
  }
  // Returns the number of reads.
  size_t walk(const GuestUnwindPlan& by, size_t max_frames = 127) {
    ram->reads = 0;
    walker.walk({.stacks = {ram, &by}}, vcpu, max_frames, stack);
    return ram->reads;
  }

  const Addresses true_kernel_stack = {function(1) + 8, after_call(2), after_call(3)};
  const Addresses true_user_stack = {kUserCode, kUserCode + 0x40};
  std::shared_ptr<SparseRam> ram = std::make_shared<SparseRam>(1 << 30);
  PageTableBuilder kernel_space{
      *ram, {PageTables::Format::FourLevel, GuestPhysical(0x1000)}, GuestPhysical(0x100000)};
  PageTableBuilder user_space{
      *ram, {PageTables::Format::FourLevel, GuestPhysical(0x3000)}, GuestPhysical(0x4000000)};
  std::shared_ptr<LinuxKernel> kernel = std::make_shared<LinuxKernel>();
  VcpuState vcpu;
  GuestStackWalker walker;
  GuestStack stack;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): GoogleTest has no other way
class GuestWalkByOrc : public GuestWalk,
                       public testing::WithParamInterface<std::tuple<unwind::OrcFormat, bool>> {};

INSTANTIATE_TEST_SUITE_P(
    Formats, GuestWalkByOrc,
    testing::Combine(testing::Values(unwind::OrcFormat::Linux4Dot14, unwind::OrcFormat::Linux6Dot3,
                                     unwind::OrcFormat::Linux6Dot4, unwind::OrcFormat::Linux7Dot1),
                     testing::Bool()));

TEST_P(GuestWalkByOrc, FindsTheTablesWithOrWithoutSymbols) {
  build_with_orc(std::get<0>(GetParam()), std::get<1>(GetParam()));
  const GuestUnwindPlan orc = plan();
  EXPECT_EQ(orc.method(), GuestUnwind::Orc);
  walk(orc);
  EXPECT_EQ(stack.kernel, true_kernel_stack);
  // The next return address points at data.
  EXPECT_EQ(stack.user, true_user_stack);
  EXPECT_EQ(stack.user_registers.value().sp(), kUserBp - 16);
}

TEST_F(GuestWalk, ASecondWalkTakesOneReadAndSeesAPageThatMoved) {
  build_with_orc(unwind::OrcFormat::Linux6Dot4, true);
  const GuestUnwindPlan orc = plan();
  walk(orc);
  EXPECT_EQ(walk(orc), 1);
  user_space.map(GuestVirtual(kUserBp), user_space.allocate(), kUser | kData);
  put(user_space, kUserBp, {0, kUserCode + 0x80});
  EXPECT_EQ(walk(orc), 2);
  EXPECT_EQ(stack.user, (Addresses{kUserCode, kUserCode + 0x80}));
}

TEST_F(GuestWalk, TellsALeafFromAColdPartByTheSymbols) {
  constexpr uint64_t kModule = 0xffffffffc0001000;
  const GuestVirtual text(kModule);
  const GuestModules modules = {std::make_shared<GuestModule>(GuestModule{
      .text = {text, text + 0x100},
      .symbols = {
          {text + 0x40, 't', "leaf"}, {text + 0x80, 't', "framed.cold"}, {text, 't', "framed"}}})};
  kernel_space.write(text, as_bytes("\x55\x48\x89\xe5"));
  kernel_space.write(GuestVirtual(function(1)), as_bytes("\x55\x48\x89\xe5"));
  put(kernel_space, kSp, {after_call(9), 0, 0, after_call(3)}, kData);
  vcpu.registers[VcpuState::Bp] = kSp + 16;
  const GuestUnwindPlan by_frames = plan(GuestUnwind::FramePointers, modules);

  for (const auto& [ip, is_leaf] : {std::pair{function(1) + 8, false},
                                    {function(2) + 8, true},
                                    {kModule + 8, false},
                                    {kModule + 0x48, true},
                                    {kModule + 0x88, false}}) {
    vcpu.ip = ip;
    walk(by_frames);
    EXPECT_EQ(stack.kernel, (is_leaf ? Addresses{ip, after_call(9), after_call(3)}
                                     : Addresses{ip, after_call(3)}));
  }
}

TEST_F(GuestWalk, UsesAModulesRowsAndReadsThemOnce) {
  constexpr uint64_t kModule = 0xffffffffc0001000;
  build_with_orc(unwind::OrcFormat::Linux7Dot1, true);
  TestOrcTable table(unwind::OrcFormat::Linux7Dot1, kModule + 0x1000);
  table.add(kModule, {"call", "sp", 16});
  const GuestModules modules = {std::make_shared<GuestModule>(GuestModule{
      .text = {GuestVirtual(kModule), GuestVirtual(kModule + 0x1000)}, .orc = put_orc(table)})};
  const GuestUnwindPlan first = plan(GuestUnwind::Auto, modules);
  ram->reads = 0;
  const GuestUnwindPlan second(ram, kernel, modules, GuestUnwind::Auto, &first);
  EXPECT_EQ(ram->reads, 0);
  vcpu.ip = kModule + 8;
  walk(second);
  EXPECT_EQ(stack.kernel, (Addresses{kModule + 8, after_call(2), after_call(3)}));
}

TEST_F(GuestWalk, ChoosesFramePointersForAKernelBuiltSo) {
  for (uint64_t i = 0; i < 10; ++i)
    kernel_space.write(GuestVirtual(function(i)), as_bytes("\x55\x48\x89\xe5"));
  put(kernel_space, kSp, {kSp + 16});
  vcpu.registers[VcpuState::Bp] = kSp;
  const GuestUnwindPlan fp = plan();
  EXPECT_EQ(fp.method(), GuestUnwind::FramePointers);
  walk(fp);
  EXPECT_EQ(stack.kernel, true_kernel_stack);
  EXPECT_EQ(stack.user, true_user_stack);
}

TEST_F(GuestWalk, ScansAKernelWithNeither) {
  EXPECT_THROW(plan(GuestUnwind::Orc), Error);
  const GuestUnwindPlan scan = plan();
  EXPECT_EQ(scan.method(), GuestUnwind::Scan);
  walk(scan);
  EXPECT_EQ(stack.kernel,
            (Addresses{function(1) + 8, after_call(9), after_call(2), after_call(3)}));
  EXPECT_EQ(stack.user, true_user_stack);
}

TEST_F(GuestWalk, GivesNoFramesForANestedGuest) {
  user_space.map(GuestVirtual(kIdt), user_space.allocate(), kData);
  walk(plan());
  EXPECT_TRUE(stack.kernel.empty() && stack.user.empty());
}

TEST_F(GuestWalk, KnowsANestedGuestAfterWalksOfItsHost) {
  build_with_orc(unwind::OrcFormat::Linux6Dot4, true);
  const GuestUnwindPlan orc = plan();
  const uint64_t nested = std::exchange(vcpu.cr3, kernel_space.tables().root.value);
  for (int round = 0; round < 2; ++round) {
    walk(orc);
    EXPECT_EQ(stack.kernel, true_kernel_stack);
  }
  user_space.map(GuestVirtual(kIdt), user_space.allocate(), kData);
  vcpu.cr3 = nested;
  walk(orc);
  EXPECT_TRUE(stack.kernel.empty() && stack.user.empty());
}

TEST_F(GuestWalk, ReadsAPartOfAPageThatEarlierWalksLeftOut) {
  build_with_orc(unwind::OrcFormat::Linux6Dot4, true);
  const GuestUnwindPlan orc = plan();
  constexpr uint64_t kFarFrame = kUserBp + 0xf00;
  put(user_space, kFarFrame, {0, kUserCode + 0x10});
  walk(orc);
  put(user_space, kUserBp, {kFarFrame});
  put(user_space, kFarFrame, {0, kUserCode + 0x20});
  for (const size_t reads : {2U, 1U}) {
    EXPECT_EQ(walk(orc), reads);
    EXPECT_EQ(stack.user, (Addresses{kUserCode, kUserCode + 0x40, kUserCode + 0x20}));
  }
}

TEST_F(GuestWalk, UserFramesMayNotPointIntoTheKernel) {
  user_space.map(GuestVirtual(kText), user_space.allocate());
  put(user_space, kUserBp, {0, after_call(2)});
  walk(plan());
  EXPECT_EQ(stack.user, Addresses{kUserCode});
}

TEST_F(GuestWalk, BoundsTheReadsOfAnEndlessStack) {
  for (uint64_t bp = kUserBp; bp < kUserBp + (500 * kGuestPageSize); bp += kGuestPageSize) {
    put(user_space, bp, {bp + kGuestPageSize, kUserCode + 0x40}, kUser | kData);
  }
  EXPECT_LE(walk(plan(), 1000), 65);
  EXPECT_EQ(stack.stop, unwind::StopReason::StackCut);
}

TEST_F(GuestWalk, AnotherOsIsScannedToThePagesEnd) {
  EXPECT_THROW(GuestUnwindPlan(ram, nullptr, {}, GuestUnwind::Auto), Error);
  vcpu.cr3 = kernel_space.tables().root.value;
  constexpr uint64_t kPageEnd = kUserRegs + 168;
  // The third looks like a return address, but lies in a page that is not executable.
  put(kernel_space, kPageEnd - 32,
      {0xe8000000, function(4), kPageEnd - 24, after_call(5), after_call(6)}, kData);
  walk(GuestUnwindPlan(ram, nullptr, {}, GuestUnwind::Scan));
  EXPECT_EQ(stack.kernel, (Addresses{function(1) + 8, after_call(9), after_call(2), after_call(3),
                                     after_call(5)}));
}

}  // namespace
}  // namespace kvmprof::guest
