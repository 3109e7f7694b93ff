#include <gtest/gtest.h>

#include "fake_tree.h"
#include "steal/vcpu_queues.h"
#include "steal/vm_counter_reader.h"

namespace kvmprof::record {
namespace {

class VcpuQueuesTest : public testing::Test {
 protected:
  using Kind = SchedulerStep::Kind;
  using Leaves = SchedulerStep::Leaves;
  using Told = std::vector<std::string>;
  static constexpr int32_t kVcpu = 101;

  void switch_at(uint64_t time, int32_t cpu, int32_t from, int32_t to,
                 Leaves leaves = Leaves::Runnable) {
    queues_.add({time, cpu, Kind::Switch, leaves, {.pid = from, .tid = from}, {.tid = to}});
  }
  void add(Kind kind, uint64_t time, int32_t cpu) {
    queues_.add({.time = time, .cpu = cpu, .kind = kind, .thread = {.tid = kVcpu}});
  }
  Told until(uint64_t time) {
    queues_.advance_to(time);
    return std::exchange(told_, {});
  }

 private:
  Told told_;
  VcpuQueues queues_{
      {.is_vcpu = [](int32_t tid) { return tid == kVcpu; },
       .on_taken =
           [this](int32_t /*tid*/, int32_t cpu, const HostThread& taker, uint64_t time) {
             told_.push_back(fmt::format("{}: {} on {}", time, taker.tid, cpu));
           },
       .on_traced = [this](int32_t /*tid*/,
                           uint64_t time) { told_.push_back(fmt::format("{}: traced", time)); }}};
};

TEST_F(VcpuQueuesTest, FollowsAWaitingVcpuToAnotherCpuWhoseRingCameFirst) {
  switch_at(15, 1, 20, 21);
  add(Kind::Migration, 30, 1);
  switch_at(50, 1, 21, kVcpu);
  switch_at(10, 0, kVcpu, 7);
  switch_at(20, 0, 7, 8);
  switch_at(40, 0, 8, 9);
  EXPECT_EQ(until(25), (Told{"10: 7 on 0", "20: 8 on 0"}));
  EXPECT_EQ(until(99), (Told{"30: 21 on 1"}));
}

TEST_F(VcpuQueuesTest, OnlyTheWakeupOfASleeperBeginsAWait) {
  switch_at(1, 0, 7, kVcpu);
  add(Kind::Wakeup, 5, 0);
  switch_at(10, 0, kVcpu, 7, Leaves::Traced);
  add(Kind::Migration, 19, 2);
  add(Kind::Wakeup, 20, 2);
  add(Kind::Wakeup, 21, 2);
  switch_at(22, 2, 0, kVcpu);
  EXPECT_EQ(until(99), (Told{"10: traced", "20: 0 on 2"}));
}

TEST_F(VcpuQueuesTest, ALossForgetsWhoRanAndWhoWaited) {
  switch_at(10, 0, kVcpu, 7);
  add(Kind::Loss, 20, 0);
  switch_at(30, 0, 8, 9);
  add(Kind::Loss, 40, 0);
  add(Kind::Wakeup, 50, 0);
  EXPECT_EQ(until(99), (Told{"10: 7 on 0", "50: -1 on 0"}));
}

std::vector<std::string> quotas_read(const FakeTree& tree) {
  tree.write("100/status", "VmSize:\t9 kB\nVmRSS:\t9 kB\nVmSwap:\t12 kB\n");
  tree.write("100/stat", "100 (a) b) S 1 100 100 0 -1 4194560 77 1 5 2 0 0\n");
  const perfdata::VmCounters counters = VmCounterReader(tree.root())
                                            .read({.pid = 100, .vcpus = {{0, 101}, {1, 102}}})
                                            .value_or(perfdata::VmCounters());
  EXPECT_EQ(std::tuple(counters.minor_faults, counters.major_faults, counters.swapped),
            std::tuple(77U, 5U, 12U << 10));
  std::vector<std::string> lines;
  lines.reserve(counters.quotas.size());
  for (const auto& [cgroup, allowed, period, throttled, periods, tids] : counters.quotas) {
    lines.push_back(fmt::format("{} {}/{} {} in {} [{}]", cgroup, allowed, period, throttled,
                                periods, absl::StrJoin(tids, ",")));
  }
  return lines;
}

TEST(VmCounterReader, FindsTheQuotasOfVcpusAndOfAncestors) {
  const FakeTree tree;
  tree.write("self/mounts", fmt::format("cgroup2 {}/v2 cgroup2 rw 0 0\n", tree.root()));
  tree.write("100/task/100/cgroup", "0::/m/vm/emulator\n");
  tree.write("100/task/101/cgroup", "0::/m/vm/vcpu0\n");
  tree.write("100/task/102/cgroup", "0::/m/vm/vcpu1\n");
  tree.write("v2/m/vm/emulator/cpu.max", "1 100\n");
  tree.write("v2/m/vm/vcpu1/cpu.max", "20 100\n");
  tree.write("v2/m/vm/cpu.max", "max 100\n");
  tree.write("v2/m/cpu.max", "300 100\n");
  tree.write("v2/m/cpu.stat", "nr_periods 9\nnr_throttled 4\nthrottled_usec 55\n");
  EXPECT_EQ(quotas_read(tree), (std::vector<std::string>{"/m/vm/vcpu1 20000/100000 0 in 0 [102]",
                                                         "/m 300000/100000 55000 in 4 []"}));
}

TEST(VmCounterReader, PrefersAVersion1HierarchyWithTheController) {
  const FakeTree tree;
  tree.write("self/mounts", fmt::format("cgroup2 {0}/v2 cgroup2 rw 0 0\n"
                                        "cgroup {0}/set cgroup rw,cpuset 0 0\n"
                                        "cgroup {0}/v1 cgroup rw,cpu,cpuacct 0 0\n",
                                        tree.root()));
  for (const int tid : {100, 101, 102}) {
    tree.write(fmt::format("100/task/{}/cgroup", tid), "4:cpuset:/x\n3:cpu,cpuacct:/m/vm\n0::/y\n");
  }
  tree.write("v1/m/cpu.cfs_quota_us", "-1\n");
  tree.write("v1/m/vm/cpu.cfs_quota_us", "50\n");
  tree.write("v1/m/vm/cpu.cfs_period_us", "100\n");
  tree.write("v1/m/vm/cpu.stat", "nr_throttled 4\nthrottled_time 55\n");
  EXPECT_EQ(quotas_read(tree), std::vector<std::string>{"/m/vm 50000/100000 55 in 4 []"});
}

}  // namespace
}  // namespace kvmprof::record
