#include "kvmprof/kvm/stats/vm_usage.h"

#include <filesystem>

#include <gtest/gtest.h>

#include "fake_tree.h"

namespace kvmprof::kvm {
namespace {

constexpr uint64_t kMs = 1'000'000;

// Guest, host, halted and steal.
using Milliseconds = std::array<uint64_t, 4>;

Milliseconds in_ms(const VcpuTimeSplit& times) {
  return {times.guest / kMs, times.host / kMs, times.halted / kMs, times.steal / kMs};
}

TEST(VcpuTimeAccount, KeepsGuestTicksThatCameEarlyForLater) {
  VcpuTimeAccount account;
  account.advance({.ran = 4 * kMs, .guest = 10 * kMs}, 100 * kMs);
  EXPECT_EQ(in_ms(account.times()), (Milliseconds{4, 0, 96, 0}));
  account.advance({.ran = 15 * kMs, .guest = 10 * kMs}, 200 * kMs);
  EXPECT_EQ(in_ms(account.times()), (Milliseconds{10, 5, 185, 0}));
}

TEST(VcpuTimeAccount, LetsNoOldDriftHideTheHost) {
  VcpuTimeAccount account;
  account.advance({.ran = 50'000 * kMs, .guest = 60'000 * kMs}, 50'000 * kMs);
  account.advance({.ran = 51'000 * kMs, .guest = 60'000 * kMs}, 51'000 * kMs);
  EXPECT_EQ(in_ms(account.times()), (Milliseconds{50'100, 900, 0, 0}));
}

TEST(VcpuTimeAccount, MakesUpForAWaitThatPassedForSleep) {
  VcpuTimeAccount account;
  account.advance({.ran = 10 * kMs}, 100 * kMs);
  account.advance({.ran = 20 * kMs, .waited = 100 * kMs}, 120 * kMs);
  EXPECT_EQ(in_ms(account.times()), (Milliseconds{0, 20, 90, 100}));
  account.advance({.ran = 20 * kMs, .waited = 100 * kMs}, 300 * kMs);
  EXPECT_EQ(in_ms(account.times()), (Milliseconds{0, 20, 180, 100}));
}

// A VMM with the pid 50, which began a second after the boot. Times are in milliseconds.
class VmUsageTest : public testing::Test {
 protected:
  struct Task {
    uint64_t ran = 0;
    uint64_t guest = 0;
    uint64_t waited = 0;
    uint64_t began = 1000;
    int threads = 3;
    int flags = 0;
  };

  void write(const std::string& folder, const Task& task) const {
    tree_.write(
        "proc/" + folder + "/stat",
        fmt::format("1 (a) b) S 1 0 0 0 0 {} 70 0 7 0 {} 0 0 0 20 0 {} 0 {} "
                    "0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 {} 0\n",
                    task.flags, task.ran / 10, task.threads, task.began / 10, task.guest / 10));
    tree_.write("proc/" + folder + "/schedstat",
                fmt::format("{} {} 1\n", task.ran * kMs, task.waited * kMs));
  }
  void remove(const std::string& folder) const {
    std::filesystem::remove_all(tree_.root() + "/proc/" + folder);
  }
  VmUsage read_at(uint64_t now) { return reader_.read(vm_, now * kMs).value(); }

  void SetUp() override {
    write("50", {.ran = 1000, .guest = 600});
    write("50/task/50", {.ran = 200});
    write("50/task/51", {.ran = 500, .guest = 400, .waited = 50});
    write("50/task/52", {.ran = 300, .guest = 200, .waited = 10});
    tree_.write("proc/50/status", "Tgid:\t50\nVmSize:\t1 kB\n");
  }

  FakeTree tree_;
  Vm vm_{.pid = 50, .vcpus = {{.index = 0, .tid = 51}, {.index = 1, .tid = 52}}};
  VmUsageReader reader_{{"exits", "pf_taken"}, {tree_.root() + "/proc", tree_.root() + "/kvm"}};
};

TEST_F(VmUsageTest, DividesAllTimeOfTheVcpus) {
  tree_.write("kvm/50-9/exits", "12\n");
  const VmUsage usage = read_at(3000);
  EXPECT_EQ(usage.vcpus, 2U);
  EXPECT_EQ(in_ms(*usage.vcpu_times), (Milliseconds{600, 200, 3140, 60}));
  EXPECT_EQ(usage.other_threads_time, 200 * kMs);
  EXPECT_EQ(usage.minor_faults, 70U);
  EXPECT_EQ(usage.major_faults, 7U);
  EXPECT_EQ(usage.statistics.at("exits").sum, 12U);
  EXPECT_FALSE(usage.statistics.contains("pf_taken"));
}

TEST_F(VmUsageTest, KeepsWhatEndedOrWasCleared) {
  tree_.write("kvm/50-9/exits", "12\n");
  write("60", {.ran = 30, .flags = 0x200000});
  tree_.write("proc/60/comm", "vhost-50\n");
  EXPECT_EQ(read_at(3000).helpers_time, 30 * kMs);
  remove("50/task/52");
  remove("60");
  tree_.write("kvm/50-9/exits", "5\n");
  for (const uint64_t later : {1000U, 2000U}) {
    const VmUsage usage = read_at(3000 + later);
    EXPECT_EQ(usage.vcpus, 1U);
    EXPECT_EQ(in_ms(*usage.vcpu_times), (Milliseconds{600, 200, 3140 + later, 60}));
    EXPECT_EQ(usage.helpers_time, 30 * kMs);
    EXPECT_EQ(usage.statistics.at("exits").sum, 17U);
  }
}

TEST_F(VmUsageTest, FindsAVcpuThatWasPluggedIn) {
  tree_.write("kvm/50-9/exits", "0\n");
  read_at(3000);
  write("50", {.ran = 1100, .guest = 700, .threads = 4});
  write("50/task/53", {.ran = 100, .guest = 100, .began = 4000});
  for (const int index : {0, 1, 2}) {
    tree_.link(fmt::format("proc/50/fd/1{}", index), fmt::format("anon_inode:kvm-vcpu:{}", index));
    tree_.write(fmt::format("kvm/50-9/vcpu{}/pid", index), fmt::format("{}\n", 51 + index));
  }
  const VmUsage usage = read_at(5000);
  EXPECT_EQ(usage.vcpus, 3U);
  EXPECT_EQ(in_ms(*usage.vcpu_times), (Milliseconds{700, 200, 8040, 60}));
}

TEST_F(VmUsageTest, HasNoTimesWithoutThreadsAndNothingOfAVmThatEnded) {
  tree_.write("kvm/50-9/exits", "0\n");
  vm_.vcpus = {{.index = 0}};
  EXPECT_FALSE(read_at(3000).vcpu_times);
  remove("50");
  EXPECT_FALSE(reader_.read(vm_, 4000 * kMs));
}

TEST_F(VmUsageTest, StartsAnewWhenThePidIsAnotherVms) {
  tree_.write("kvm/50-9/exits", "12\n");
  read_at(3000);
  write("50", {.ran = 10, .began = 3500});
  write("50/task/51", {.ran = 10, .began = 3500});
  remove("50/task/52");
  tree_.write("kvm/50-9/exits", "1\n");
  const VmUsage usage = read_at(4000);
  EXPECT_EQ(in_ms(*usage.vcpu_times), (Milliseconds{0, 10, 490, 0}));
  EXPECT_EQ(usage.statistics.at("exits").sum, 1U);
}

}  // namespace
}  // namespace kvmprof::kvm
