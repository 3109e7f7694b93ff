#include "x86/linux/syscall_stack.h"

#include <map>

#include <gtest/gtest.h>

namespace kvmprof::guest {
namespace {

constexpr uint64_t kGdt = 0xfffffe12'34560000;
constexpr uint64_t kTss = 0xfffffe12'34563000;
constexpr uint64_t kTop = kTss;
constexpr uint64_t kSpOnEntry = 0x7ffc'1111'1000;
constexpr uint64_t kSpOnExit = 0x7ffc'2222'2000;

class CpuEntryArea : public unwind::Memory {
 public:
  std::optional<uint64_t> read(uint64_t address, size_t /*size*/) override {
    const auto found = words_.find(address);
    return found != words_.end() ? std::optional(found->second) : std::nullopt;
  }

 private:
  std::map<uint64_t, uint64_t> words_ = {{kGdt + 64, 0x34'00'8b'563000'4087},
                                         {kGdt + 72, 0xfffffe12},
                                         {kTss + 4, kTop},
                                         {kTss + 20, kSpOnEntry},
                                         {kTop - 8, kSpOnExit}};
};

std::optional<uint64_t> parked(uint64_t sp) {
  CpuEntryArea memory;
  VcpuState vcpu{.cr3 = 0x1234'7805, .gdt_base = kGdt};
  vcpu.registers[VcpuState::Sp] = sp;
  return find_parked_user_sp(memory, vcpu);
}

TEST(ParkedUserSp, IsInTheTssWhileSpHoldsCr3) {
  EXPECT_EQ(parked(0x1234'7805), kSpOnEntry);
  EXPECT_EQ(parked(0x8000'0000'1234'6005), kSpOnEntry);
}

TEST(ParkedUserSp, IsOnTheEntryStackOnlyOnceItWasPushed) {
  EXPECT_EQ(parked(kTop), std::nullopt);
  EXPECT_EQ(parked(kTop - 8), kSpOnExit);
  EXPECT_EQ(parked(kTop - 24), kSpOnExit);
  EXPECT_EQ(parked(kTop - 32), std::nullopt);
  EXPECT_EQ(parked(0xffffc900'00013f58), std::nullopt);
}

}  // namespace
}  // namespace kvmprof::guest
