#include "kvmprof/kvm/stats/kvm_statistics.h"

#include <sys/stat.h>

#include <gtest/gtest.h>

#include "fake_tree.h"

namespace kvmprof::kvm {
namespace {

TEST(KvmStatisticsReader, FindsAVmsFolderAndTellsLevelsFromCounters) {
  const FakeTree tree;
  for (const char* thread : {"50/task/50", "50/task/51", "60/task/62", "70/task/70"})
    tree.write(fmt::format("proc/{}/stat", thread), "");
  tree.write("kvm/51-9/exits", "12\n");
  tree.write("kvm/51-9/pages_4k", "3\n");
  tree.write("kvm/51-9/halt_wait_hist", "1\n");
  tree.write("kvm/51-9/mmu_rmaps_stat", "1\n");
  chmod((tree.root() + "/kvm/51-9/pages_4k").c_str(), 0444);
  tree.write("kvm/61-9/exits", "34\n");  // made by a thread that has ended
  tree.write("kvm/61-9/vcpu0/pid", "62\n");
  KvmStatisticsReader reader({tree.root() + "/proc", tree.root() + "/kvm"});

  const KvmStatistics all = reader.read(50);
  ASSERT_EQ(all.size(), 2U);
  EXPECT_EQ(all.at("exits").value, 12U);
  EXPECT_FALSE(all.at("exits").is_level);
  EXPECT_TRUE(all.at("pages_4k").is_level);
  EXPECT_EQ(reader.read(50, std::vector<std::string>{"exits", "none", "../61-9/exits"}).size(), 1U);
  EXPECT_EQ(reader.read(60).at("exits").value, 34U);
  EXPECT_TRUE(reader.read(70).empty());
}

}  // namespace
}  // namespace kvmprof::kvm
