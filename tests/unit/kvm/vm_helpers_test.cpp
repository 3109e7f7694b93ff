#include "kvmprof/kvm/discover/vm_helpers.h"

#include <fmt/core.h>

#include "fake_tree.h"

namespace kvmprof::kvm {
namespace {

struct VmHelpersTest : testing::Test {
  void add_process(int pid, std::string_view name, int start, bool of_kernel,
                   int own_pid = 0) const {
    const std::string stat = fmt::format("{} ({}) S 1 0 0 0 0 {} 0 0 0 0 0 0 0 0 20 0 1 0 {} 0\n",
                                         pid, name, of_kernel ? 0x200040 : 0x400000, start);
    tree.write(fmt::format("{}/stat", pid), stat);
    tree.write(fmt::format("{0}/task/{0}/stat", pid), stat);
    tree.write(fmt::format("{}/comm", pid), fmt::format("{}\n", name));
    tree.write(
        fmt::format("{}/status", pid),
        fmt::format("Name:\tx\nTgid:\t{0}\nNSpid:\t{0}\t{1}\n", pid, own_pid ? own_pid : pid));
  }
  void add_vmm(int pid, int start, int own_pid = 0) const {
    add_process(pid, "qemu", start, false, own_pid);
    tree.link(fmt::format("{}/fd/9", pid), "anon_inode:kvm-vm");
  }
  VmHelpers found() const { return find_vm_helpers({.proc = tree.root()}); }

  FakeTree tree;
};

TEST_F(VmHelpersTest, OnlyAKernelThreadThatIsYoungerThanTheVmmHelpsIt) {
  add_vmm(100, 50);
  add_process(90, "vhost-100", 40, true);
  add_process(101, "vhost-100", 51, true);
  add_process(102, "vhost-100", 52, false);
  add_process(103, "kvm-nx-lpage-recovery-100", 53, true);
  EXPECT_EQ(found(), VmHelpers({{100, {101, 103}}}));
}

TEST_F(VmHelpersTest, PitsOfContainersGoByAge) {
  add_process(1, "init", 0, false);
  add_vmm(100, 10, 1);
  add_process(101, "kvm-pit/1", 11, true);
  add_vmm(200, 20, 1);
  add_process(201, "kvm-pit/1", 21, true);
  // These two started together.
  add_vmm(300, 30, 1);
  add_vmm(400, 30, 1);
  add_process(401, "kvm-pit/1", 31, true);
  add_process(402, "kvm-pit/1", 31, true);
  EXPECT_EQ(found(), VmHelpers({{100, {101}}, {200, {201}}}));
}

TEST_F(VmHelpersTest, AHelperWithoutItsNumberGoesByTheCgroup) {
  add_vmm(100, 10);
  add_vmm(200, 10);
  add_process(201, "kvm-nx-lpage-re", 11, true);
  tree.write("100/cgroup", "0::/web\n");
  tree.write("200/cgroup", "0::/db\n");
  tree.write("201/cgroup", "0::/db\n");
  EXPECT_EQ(found(), VmHelpers({{200, {201}}}));
}

}  // namespace
}  // namespace kvmprof::kvm
