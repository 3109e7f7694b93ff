#include "count_plan.h"

#include <linux/perf_event.h>

#include <gtest/gtest.h>

#include "cpu_blocks.h"
#include "fake_tree.h"

namespace kvmprof::counting {
namespace {

using Names = std::vector<std::string>;
using perfdata::AttrFlag;

class CountPlanning : public testing::Test {
 protected:
  void SetUp() override { settings_.command = {"true"}; }

  void write_pmu(const std::string& path, const std::string& text) const {
    tree_.write("bus/event_source/devices/" + path, text + "\n");
  }

  void add_memory_controller(const std::string& name, int type) const {
    write_pmu(name + "/type", std::to_string(type));
    write_pmu(name + "/cpumask", "0,8");
    write_pmu(name + "/format/event", "config:0-7");
    write_pmu(name + "/events/reads", "event=4");
    write_pmu(name + "/events/reads.scale", "6.103515625e-5");
    write_pmu(name + "/events/reads.unit", "MiB");
  }

  Names plan() {
    plan_ = plan_counts(settings_, diagnostics_, {.sysfs = tree_.root()});
    Names names;
    for (const analysis::CountRow& row : plan_.rows) names.push_back(row.name);
    return names;
  }

  FakeTree tree_;
  CountSettings settings_;
  Diagnostics diagnostics_;
  CountPlan plan_;
};

TEST_F(CountPlanning, EventsOfAPackageHaveItsUnitAndItsCpus) {
  add_memory_controller("imc_0", 20);
  add_memory_controller("imc_1", 21);
  settings_.event_lists = {"reads,duration_time"};
  EXPECT_EQ(plan(), Names({"reads", "duration_time"}));
  EXPECT_TRUE(plan_.on_whole_cpus);
  EXPECT_EQ(plan_.rows[0].unit, "MiB");
  EXPECT_EQ(plan_.rows[0].scale, 1.0 / 16384);
  ASSERT_EQ(plan_.groups.size(), 2U);
  EXPECT_EQ(plan_.groups[1].cpus, std::vector({0, 8}));
  EXPECT_EQ(plan_.groups[1].members[0].row, 0U);

  settings_.merges_pmus = false;
  settings_.event_lists = {"reads,cs"};
  EXPECT_EQ(plan(), Names({"reads [imc_0]", "reads [imc_1]", "cs"}));
  EXPECT_FALSE(plan_.on_whole_cpus);
}

TEST_F(CountPlanning, OnlyCountersAreSplitIntoGuestAndHost) {
  settings_.targets.vms = {VmSelector("all")};
  settings_.event_lists = {"{cycles,cs,instructions:u},branches:H,task-clock"};
  EXPECT_EQ(plan(), Names({"cycles:G", "cs", "instructions:uG", "cycles:H", "instructions:uH",
                           "branches:H", "task-clock"}));
  ASSERT_EQ(plan_.groups.size(), 4U);
  const perfdata::Attr& guest = plan_.groups[0].members[0].event.attr;
  const perfdata::Attr& host = plan_.groups[1].members[1].event.attr;
  EXPECT_TRUE(guest.has(AttrFlag::ExcludeHost) && !guest.has(AttrFlag::ExcludeGuest));
  EXPECT_TRUE(host.has(AttrFlag::ExcludeGuest) && !host.has(AttrFlag::ExcludeHost));
}

TEST_F(CountPlanning, KvmStatCountsGuestsWhereItCan) {
  settings_.host = false;
  settings_.event_lists = {"cycles,task-clock"};
  EXPECT_EQ(plan(), Names({"cycles", "task-clock"}));
  EXPECT_TRUE(plan_.groups[0].members[0].event.attr.has(AttrFlag::ExcludeHost));
  EXPECT_EQ(diagnostics_.times("sides_not_apart"), 1U);
}

TEST_F(CountPlanning, NoCounterKeepsAVmWithAMediatedPmuFromStarting) {
  tree_.write("module/kvm_intel/parameters/enable_mediated_pmu", "Y\n");
  settings_.targets.vms = {VmSelector("all")};
  settings_.event_lists = {"cycles"};
  EXPECT_EQ(plan(), Names({"cycles:H"}));
  EXPECT_TRUE(plan_.groups[0].members[0].event.attr.has(AttrFlag::ExcludeGuest));
  settings_.event_lists = {"cycles:G"};
  EXPECT_THROW(plan(), Error);
}

TEST_F(CountPlanning, SiblingsShareACore) {
  for (int cpu = 0; cpu < 8; ++cpu) {
    const std::string folder = fmt::format("devices/system/cpu/cpu{}/", cpu);
    tree_.write(folder + "topology/physical_package_id", std::to_string(cpu % 2));
    tree_.write(folder + "topology/core_id", cpu % 4 < 2 ? "10" : "9");
    tree_.write(fmt::format("{}node{}/cpulist", folder, cpu / 4), "");
  }
  const auto blocks = [&](analysis::Aggregation aggregation) {
    Names texts;
    for (const CpuBlock& block : group_cpus({0, 1, 2, 4, 7}, aggregation, tree_.root()))
      texts.push_back(block.label + " " + absl::StrJoin(block.cpus, ","));
    return texts;
  };
  using enum analysis::Aggregation;
  EXPECT_EQ(blocks(Core), Names({"S0-D0-C9 2", "S0-D0-C10 0,4", "S1-D0-C9 7", "S1-D0-C10 1"}));
  EXPECT_EQ(blocks(Socket), Names({"S0 0,2,4", "S1 1,7"}));
  EXPECT_EQ(blocks(Node), Names({"N0 0,1,2", "N1 4,7"}));
}

}  // namespace
}  // namespace kvmprof::counting
