#include "kvmprof/kvm/discover/vm.h"

#include <sys/syscall.h>

#include <gtest/gtest.h>

#include "kvmprof/base/text.h"

#include "discover/vmm_command_line.h"
#include "fake_tree.h"

namespace kvmprof::kvm {
namespace {

using Words = std::vector<std::string>;
using Numbers = std::vector<int>;

std::string cmdline_of(const Words& words) { return join(words, {"\0", 1}) + '\0'; }

Vm identify(const Words& words) {
  Vm vm;
  identify_from_command_line(cmdline_of(words), vm);
  return vm;
}

using Disks = std::vector<VmDisk>;

Disks named_disks(const Words& words) { return disks_from_command_line(cmdline_of(words)); }

TEST(VmDisks, FollowEachSpelling) {
  EXPECT_EQ(named_disks({"qemu", "-hda", "a", "-drive", "if=virtio,file=b,,c,format=raw", "-drive",
                         "file=cd,media=cdrom", "-drive", "if=pflash,file=firmware"}),
            (Disks{{"a", ""}, {"b,c", "raw"}}));
  EXPECT_EQ(
      named_disks({"cloud-hypervisor", "--disk", "path=a", "path=b,readonly=on", "--cpus", "1"}),
      (Disks{{"a", ""}, {"b", ""}}));
  EXPECT_EQ(
      named_disks({"qemu", "-blockdev", "node-name=d,driver=qcow2,file.driver=file,file.filename=a",
                   "-device", "virtio-blk,drive=d"}),
      (Disks{{"a", "qcow2"}}));
}

TEST(VmDisks, AreTheNodesThatDevicesUse) {
  EXPECT_EQ(
      named_disks(
          {"qemu",
           "-blockdev",
           R"({"driver":"file","filename":"/base","node-name":"s2"})",
           "-blockdev",
           R"({"driver":"raw","file":"s2","node-name":"f2"})",
           "-blockdev",
           R"({"driver":"file","filename":"/top","node-name":"s1"})",
           "-blockdev",
           R"({"driver":"qcow2","file":"s1","backing":"f2","node-name":"f1"})",
           "-blockdev",
           R"({"driver":"throttle","file":{"driver":"host_device","filename":"/dev/a"},"node-name":"t"})",
           "-blockdev",
           R"({"driver":"raw","file":"loop","node-name":"loop"})",
           "-device",
           R"({"driver":"virtio-blk-pci","drive":"f1"})",
           "-device",
           "scsi-hd,drive=t",
           "-device",
           "ide-cd,drive=f2",
           "-device",
           "ide-hd,drive=loop"}),
      (Disks{{"/top", "qcow2"}, {"/dev/a", "raw"}}));
}

TEST(VmDisks, CountOnlyWhenTheVmmHasThemOpen) {
  const FakeTree tree;
  tree.write("images/own", "");
  tree.write("images/foreign", "");
  tree.write("7/cmdline", cmdline_of({"qemu", "-hda", "own", "-hdb", "foreign", "-hdc", "gone"}));
  tree.link("7/cwd", tree.root() + "/images");
  tree.link("7/fd/9", tree.root() + "/images/own");
  EXPECT_EQ(open_disks_of(7, {.proc = tree.root()}), (Disks{{tree.root() + "/images/own", ""}}));
}

TEST(VmName, FollowsEachVmmsSpelling) {
  EXPECT_EQ(identify({"qemu", "-name", "web1"}).name, "web1");
  EXPECT_EQ(identify({"qemu", "--name", "web1,process=other"}).name, "web1");
  EXPECT_EQ(identify({"qemu", "-name", "guest=web1,debug-threads=on"}).name, "web1");
  EXPECT_EQ(identify({"qemu", "-name", "debug-threads=on,guest=a,,b=c"}).name, "a,b=c");
  EXPECT_EQ(identify({"qemu", "-name", "a", "-name", "debug-threads=on"}).name, "a");
  EXPECT_EQ(identify({"qemu", "-name", "a", "-name", "b"}).name, "b");
  EXPECT_EQ(identify({"firecracker", "--id", "fc-7", "--api-sock", "s"}).name, "fc-7");
  EXPECT_EQ(identify({"firecracker", "--id=fc-7"}).name, "fc-7");
  EXPECT_EQ(identify({"qemu", "-netdev", "user,id=net0", "-name"}).name, "");
}

TEST(VmName, TakesTheUuidFromLibvirtAndProxmox) {
  EXPECT_EQ(identify({"qemu", "-uuid", "12-ab", "-smbios", "type=0"}).uuid, "12-ab");
  const Vm proxmox = identify(
      {"/usr/bin/kvm", "-id", "100", "-name", "db,debug-threads=on", "-smbios", "type=1,uuid=34"});
  EXPECT_EQ(proxmox.name, "db");
  EXPECT_EQ(proxmox.uuid, "34");
}

class VmSearch : public testing::Test {
 protected:
  static constexpr int kForkNoExec = 0x40;
  static constexpr int kFirstFd = 12;

  static std::string stat_text(int parent, int flags, int guest_ticks) {
    return fmt::format(
        "7 (a) b) S {} 7 7 0 -1 {} 1 0 0 0 5 5 0 0 20 0 3 0 99 1000 10 18446744073709551615 1 1 1 "
        "0 0 0 0 0 0 0 0 0 17 0 0 0 0 {} 0 1 1 1 1 1 1 1 0\n",
        parent, flags, guest_ticks);
  }

  static std::string in_kvm_run(int fd) {
    return fmt::format("{} {:#x} 0xae80 0x0 0x2 0x0 0x0 0x7ffd 0x7f10\n", SYS_ioctl, fd);
  }

  void write(int pid, const std::string& file, std::string_view text) const {
    tree_.write(fmt::format("proc/{}/{}", pid, file), text);
  }

  void add_vmm(int pid, const Words& words, const Numbers& vcpus = {0}) const {
    write(pid, "status", fmt::format("Tgid:\t{}\nFDSize:\t64\nVmSize:\t  100 kB\n", pid));
    write(pid, "stat", stat_text(1, 0, 0));
    write(pid, "cmdline", cmdline_of(words));
    write(pid, "maps", "7f00-7f30 rw-s 00000000 00:0e 1057    anon_inode:kvm-vcpu:0\n");
    tree_.link(fmt::format("proc/{}/exe", pid), "/usr/bin/qemu-system-x86_64 (deleted)");
    add_fd(pid, 10, "anon_inode:kvm-vm");
    add_fd(pid, 11, "anon_inode:kvm-vcpu-stats:9");
    for (int fd = kFirstFd; const int index : vcpus) {
      add_fd(pid, fd++, fmt::format("anon_inode:kvm-vcpu:{}", index));
    }
    add_thread(pid, pid, "qemu", "271 0x1 0x2 0x0\n");
  }

  void add_fd(int pid, int fd, const std::string& target) const {
    tree_.link(fmt::format("proc/{}/fd/{}", pid, fd), target);
  }

  void add_thread(int pid, int tid, const std::string& name,
                  const std::string& syscall = "running\n", int guest_ticks = 0) const {
    write(pid, fmt::format("task/{}/comm", tid), name + "\n");
    write(pid, fmt::format("task/{}/syscall", tid), syscall);
    write(pid, fmt::format("task/{}/stat", tid), stat_text(1, 0, guest_ticks));
  }

  VmFolders folders() const { return {tree_.root() + "/proc", tree_.root() + "/debugfs"}; }

  std::vector<Vcpu> vcpus_of(int pid) const {
    return describe_vm(pid, folders()).value_or(Vm()).vcpus;
  }

  static Numbers pids_of(const std::vector<Vm>& vms) {
    Numbers pids;
    pids.reserve(vms.size());
    for (const Vm& vm : vms) pids.push_back(vm.pid);
    return pids;
  }

  Numbers running() const { return pids_of(find_running_vms(folders()).vms); }
  Numbers select(const Words& names) const {
    return pids_of(select_vms(VmSelectors(names.begin(), names.end()), folders()));
  }

  std::string refusal(const std::string& name) const {
    try {
      select({name});
    } catch (const Error& error) {
      return error.what();
    }
    return "accepted";
  }

  FakeTree tree_;
};

void expect_vcpu(const Vcpu& vcpu, int index, int tid, ThreadEvidence evidence) {
  EXPECT_EQ(vcpu.index, index);
  EXPECT_EQ(vcpu.tid, tid);
  EXPECT_EQ(vcpu.evidence, evidence);
}

TEST_F(VmSearch, DescribesAVm) {
  add_vmm(50, {"qemu", "-name", "web1", "-uuid", "12-ab"});
  const Vm vm = describe_vm(50, folders()).value_or(Vm());
  EXPECT_EQ(vm.name, "web1");
  EXPECT_EQ(vm.uuid, "12-ab");
  EXPECT_EQ(vm.program, "qemu-system-x86_64");
  ASSERT_EQ(vm.vcpus.size(), 1U);
  EXPECT_EQ(vm.vcpus[0].fd, kFirstFd);
  expect_vcpu(vm.vcpus[0], 0, 0, ThreadEvidence::None);
  EXPECT_FALSE(describe_vm(51, folders()));
}

TEST_F(VmSearch, TakesNoWorkerOfKvmForAVcpu) {
  add_vmm(50, {"qemu"});
  add_thread(50, 51, "CPU 0/KVM", "running\n", 5);
  add_thread(50, 52, "kvm-nx-lpage-re", "16 0xc 0xae80 0x0 0x2 0x0 0x0 0x0 0x0\n");
  expect_vcpu(vcpus_of(50).at(0), 0, 51, ThreadEvidence::GuestTime);
}

TEST_F(VmSearch, SelectsByProxmoxsVmidUnlessThatIsAPid) {
  add_vmm(50, {"kvm", "-id", "100", "-name", "db,debug-threads=on"});
  add_vmm(60, {"kvm", "-id", "50", "-name", "web,debug-threads=on"});
  EXPECT_EQ(select({"100"}), Numbers{50});
  EXPECT_EQ(select({"50"}), Numbers{50});
}

TEST_F(VmSearch, KnowsAnEncryptedGuestOfAnyVmmByItsDescriptors) {
  for (const int pid : {50, 60, 70}) add_vmm(pid, {"vmm"});
  add_fd(60, 20, "/dev/sev");
  add_fd(70, 20, "anon_inode:[kvm-gmem]");
  EXPECT_FALSE(is_encrypted(50, folders()));
  EXPECT_TRUE(is_encrypted(60, folders()));
  EXPECT_TRUE(is_encrypted(70, folders()));
}

TEST_F(VmSearch, BelievesTheKernelOverThreadNames) {
  add_vmm(50, {"qemu"}, {0, 1, 2});
  add_thread(50, 51, "CPU 2/KVM", in_kvm_run(kFirstFd));
  add_thread(50, 52, "CPU 0/KVM");
  add_thread(50, 53, "CPU 1/KVM", "running\n", 40);
  add_thread(50, 54, "CPU 2/KVM");
  tree_.write("debugfs/50-10/vcpu1/pid", "52\n");
  tree_.write("debugfs/60-10/vcpu2/pid", "54\n");
  const auto vcpus = vcpus_of(50);
  ASSERT_EQ(vcpus.size(), 3U);
  expect_vcpu(vcpus[0], 0, 51, ThreadEvidence::KvmRun);
  expect_vcpu(vcpus[1], 1, 52, ThreadEvidence::Debugfs);
  expect_vcpu(vcpus[2], 2, 53, ThreadEvidence::GuestTime);
}

TEST_F(VmSearch, DoesNotGuessBetweenUnnamedRunningThreads) {
  add_vmm(50, {"qemu"}, {0, 1});
  add_thread(50, 51, "qemu", "running\n", 40);
  add_thread(50, 52, "qemu", "running\n", 40);
  const auto vcpus = vcpus_of(50);
  ASSERT_EQ(vcpus.size(), 2U);
  expect_vcpu(vcpus[0], 0, 0, ThreadEvidence::None);
  expect_vcpu(vcpus[1], 1, 0, ThreadEvidence::None);
}

TEST_F(VmSearch, ThreadNamesCountPastGapsInApicIds) {
  add_vmm(50, {"qemu"}, {0, 4});
  add_thread(50, 51, "CPU 1/KVM");
  add_thread(50, 52, "CPU 0/KVM");
  add_thread(50, 53, "CPU 7/KVM");
  const auto vcpus = vcpus_of(50);
  ASSERT_EQ(vcpus.size(), 2U);
  expect_vcpu(vcpus[0], 0, 52, ThreadEvidence::ThreadName);
  expect_vcpu(vcpus[1], 4, 51, ThreadEvidence::ThreadName);
}

TEST_F(VmSearch, TwoDescriptorsMakeOneVcpu) {
  add_vmm(50, {"firecracker"}, {0, 0});
  add_thread(50, 51, "fc_vcpu 0", in_kvm_run(kFirstFd + 1));
  const auto vcpus = vcpus_of(50);
  ASSERT_EQ(vcpus.size(), 1U);
  expect_vcpu(vcpus[0], 0, 51, ThreadEvidence::KvmRun);
}

TEST_F(VmSearch, InheritingDescriptorsMakesNoVm) {
  for (const int pid : {50, 60, 70, 80}) add_vmm(pid, {"qemu"});
  write(60, "stat", stat_text(50, kForkNoExec, 0));
  write(70, "maps", "1000-2000 r-xp 00000000 fe:01 5   /bin/sh\n");
  // A VMM that forked to become a daemon, and made its VM afterwards.
  write(80, "stat", stat_text(1, kForkNoExec, 0));
  EXPECT_EQ(running(), (Numbers{50, 80}));
}

TEST_F(VmSearch, SkipsWhatIsNoProcessOfAVm) {
  for (const int pid : {2, 50, 51}) add_vmm(pid, {"qemu"});
  add_vmm(90, {"qemu"}, {});
  write(2, "status", "Tgid:\t2\nFDSize:\t64\n");
  write(50, "status", "Tgid:\t50\nFDSize:\t4096\nVmSize:\t100 kB\n");
  write(51, "status", "Tgid:\t50\nFDSize:\t64\nVmSize:\t100 kB\n");
  EXPECT_EQ(running(), Numbers{50});
}

TEST_F(VmSearch, SelectsByNameUuidOrPid) {
  add_vmm(50, {"qemu", "-name", "web1"});
  add_vmm(60, {"qemu", "-name", "db", "-uuid", "12-ab"});
  add_vmm(70, {"qemu"});
  EXPECT_EQ(select({"web1"}), Numbers{50});
  EXPECT_EQ(select({"70", "12-AB", "db"}), (Numbers{60, 70}));
  EXPECT_EQ(select({"all"}), (Numbers{50, 60, 70}));
}

TEST_F(VmSearch, ACommaPartsNamesUnlessARunningVmHasIt) {
  add_vmm(50, {"qemu", "-name", "web,,db"});
  EXPECT_EQ(parse_vm_list("web,db", folders()), VmSelectors{VmSelector("web,db")});
  EXPECT_EQ(parse_vm_list("db,web", folders()), (VmSelectors{VmSelector("db"), VmSelector("web")}));
  EXPECT_EQ(parse_vm_list("", folders()), VmSelectors{VmSelector("")});
}

TEST_F(VmSearch, RefusalsListTheVms) {
  EXPECT_EQ(refusal("all"), "no VM matches 'all': none was found running");
  add_vmm(50, {"qemu", "-name", "60"});
  add_vmm(60, {"qemu", "-name", "a\033b"});
  EXPECT_EQ(refusal("x"), "no VM matches 'x'; these are running: 60 (pid 50), a\\x1bb (pid 60)");
  EXPECT_TRUE(refusal("60").starts_with("'60' matches several VMs: 60 (pid 50), a"));
}

}  // namespace
}  // namespace kvmprof::kvm
