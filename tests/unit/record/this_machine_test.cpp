#include "host/this_machine.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "fake_tree.h"

namespace kvmprof::record {
namespace {

using Names = std::vector<std::string>;

TEST(ThisMachine, TheHeaderDescribesAHybridMachine) {
  const FakeTree tree;
  const std::string pmus = "sys/bus/event_source/devices/";
  tree.write(pmus + "cpu_core/type", "4\n");
  tree.write(pmus + "cpu_core/cpus", "0-1\n");
  tree.write(pmus + "cpu_core/caps/max_precise", "3\n");
  tree.write(pmus + "cpu_atom/type", "10\n");
  tree.write(pmus + "cpu_atom/cpus", "2-3\n");
  tree.write(pmus + "cpu_atom/caps/max_precise", "3\n");
  const std::string cpus = "sys/devices/system/cpu/";
  tree.write(cpus + "present", "0-4\n");
  tree.write(cpus + "online", "0-3\n");
  for (const int cpu : {0, 1, 2, 3}) {
    const std::string folder = fmt::format("{}cpu{}/", cpus, cpu);
    const std::string core = cpu < 2 ? "0-1" : std::to_string(cpu);
    tree.write(folder + "topology/core_siblings_list", "0-3\n");
    tree.write(folder + "topology/physical_package_id", "0\n");
    tree.write(folder + "topology/thread_siblings_list", core);
    tree.write(folder + "topology/core_id", std::to_string(cpu < 2 ? 0 : cpu * 4));
    tree.write(folder + "cache/index0/shared_cpu_list", core);
    tree.write(folder + "cache/index0/level", "1\n");
  }
  tree.write("proc/cpuinfo",
             "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 151\n"
             "model name\t: Core  i7\nstepping\t: 2\n");
  tree.write("sys/devices/system/memory/block_size_bytes", "8000000\n");
  tree.write("sys/devices/system/node/online", "1\n");
  tree.write("sys/devices/system/node/node1/meminfo", "Node 1 MemTotal:   900 kB\n");
  tree.write("sys/devices/system/node/node1/memory65", "");

  perfdata::Metadata metadata;
  describe_this_machine(metadata, tree.root());
  EXPECT_EQ(metadata.cpu_id, "GenuineIntel,6,151,2");
  EXPECT_EQ(metadata.cpu_description, "Core i7");
  const perfdata::CpuTopology topology = metadata.cpu_topology.value_or(perfdata::CpuTopology());
  EXPECT_EQ(topology.cores, (Names{"0-1", "2", "3"}));
  EXPECT_EQ(topology.sockets, Names{"0-3"});
  ASSERT_EQ(topology.cpus.size(), 5U);
  EXPECT_EQ(topology.cpus[1].core, 0);
  EXPECT_EQ(topology.cpus[3].core, 12);
  EXPECT_EQ(topology.cpus[4].socket, -1);
  EXPECT_EQ(metadata.caches.size(), 3U);
  EXPECT_EQ(metadata.numa_nodes.at(0).total_kb, 900U);
  EXPECT_EQ(metadata.memory_topology.value_or(perfdata::MemoryTopology()).nodes.at(0).words,
            (std::vector<uint64_t>{0, 2}));
  ASSERT_EQ(metadata.hybrid_pmus.size(), 2U);
  EXPECT_EQ(metadata.hybrid_pmus[0].name, "cpu_core");
  EXPECT_EQ(metadata.hybrid_pmus[1].name, "cpu_atom");
  EXPECT_EQ(metadata.pmu_capabilities.at(1).capabilities.at(0).value, "3");
}

}  // namespace
}  // namespace kvmprof::record
