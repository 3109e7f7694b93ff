#include "kvmprof/kvm/real_time.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "fake_tree.h"

namespace kvmprof::kvm {
namespace {

class RealTimeHost : public testing::Test {
 protected:
  static constexpr int kVcpu = 500;
  static constexpr int kKthreadd = 2;

  // Of the fields in proc(5), the parent is number 4, the CPU 39 and the priority 40.
  void add_thread(int tid, const std::string& name, int parent, int cpu, int priority) const {
    tree_.write(fmt::format("proc/{}/comm", tid), name + "\n");
    std::string unused;
    for (int field = 5; field < 39; ++field) unused += "0 ";
    tree_.write(
        fmt::format("proc/{0}/task/{0}/stat", tid),
        fmt::format("{} ({}) S {} {}{} {} 1 0\n", tid, name, parent, unused, cpu, priority));
  }

  std::optional<LateSignals> with_vcpu(int cpu, int priority) const {
    add_thread(kVcpu, "CPU 0/KVM", 1, cpu, priority);
    return late_signals_to(kVcpu, tree_.root() + "/proc");
  }

  FakeTree tree_;
};

TEST_F(RealTimeHost, SignalsAreLateUnlessTheSenderOnTheVcpusCpuOutranksIt) {
  add_thread(24, "irq_work/0", kKthreadd, 0, 5);
  add_thread(31, "irq_work/1", kKthreadd, 1, 1);
  EXPECT_FALSE(with_vcpu(1, 0));
  EXPECT_FALSE(with_vcpu(0, 4));
  EXPECT_EQ(with_vcpu(0, 5).value_or(LateSignals()).command, "sudo chrt -f -p 6 24");
  EXPECT_EQ(with_vcpu(1, 4).value_or(LateSignals()).command, "sudo chrt -f -p 5 31");
  EXPECT_EQ(with_vcpu(1, 99).value_or(LateSignals{.command = "not late"}).command, "");
}

TEST_F(RealTimeHost, OtherKernelsHaveNoSuchThread) {
  add_thread(700, "irq_work/0", 1, 0, 0);
  EXPECT_FALSE(with_vcpu(0, 50));
}

}  // namespace
}  // namespace kvmprof::kvm
