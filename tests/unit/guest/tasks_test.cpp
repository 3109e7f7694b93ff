#include <linux/magic.h>

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"
#include "kvmprof/guest/tasks/processes.h"
#include "kvmprof/guest/x86/linux/stack_walker.h"

#include "heard.h"
#include "task_kernel.h"

namespace kvmprof::guest {
namespace {

constexpr uint64_t kCode = 0x401000;
constexpr uint64_t kLibrary = 0x7f00'0000'0000;
constexpr uint64_t kStack = 0x7ffc'0000'0000;
constexpr uint64_t kSecond = 1'000'000'000;

AddressRange page_at(uint64_t start) { return range_of(start, kGuestPageSize); }
BuildId build(uint8_t number) { return BuildId(ByteBuffer(20, std::byte{number})); }

// Replays what it heard as a reader of the recording would.
class Heard final : public MmListener {
 public:
  uint64_t begin_mm() override { return ++mms; }
  void add_code(uint64_t mm, const NamedCode& code, uint64_t time) override {
    maps.emplace(time, std::pair(mm, code));
  }
  void end_mm(uint64_t /*mm*/) override { ++ended; }

  NamedCode at(uint64_t mm, uint64_t address, uint64_t time) const {
    NamedCode found;
    for (const auto& [since, map] : maps) {
      if (since <= time && map.first == mm && map.second.range.contains(address)) {
        found = map.second;
      }
    }
    return found;
  }

  std::multimap<uint64_t, std::pair<uint64_t, NamedCode>> maps;
  uint64_t mms = 0;
  uint64_t ended = 0;
};

// The parameter says whether VMAs are in a maple tree.
class GuestTasks : public testing::TestWithParam<bool> {
 public:
  GuestTasks() { guest.set_vmas(task, {{page_at(kCode), program, 1}}); }

  void hold(const VcpuState& vcpu) {
    if (!plans.tasks) plans.tasks = open_task_reader(guest.kernel, heard, diagnostics);
    walker->walk(plans, vcpu, 127, stack);
  }
  NamedCode sample(uint64_t ip) {
    VcpuState vcpu = guest.run(task, ip);
    vcpu.registers[VcpuState::Sp] = kStack;
    hold(vcpu);
    sampled_mm = walker->account_for_code(++now);
    return told(ip);
  }
  NamedCode told(uint64_t address) const { return heard.at(sampled_mm.number, address, now); }
  std::string path_of(GuestVirtual file) {
    guest.set_vmas(task, {{page_at(kCode), file}});
    return sample(kCode).path;
  }
  std::string comm() const { return stack.task ? stack.task->comm : "none"; }
  void copy_stacks() {
    walker = std::make_unique<GuestStackWalker>(8192);
    plans.stacks = std::make_shared<GuestUnwindPlan>(guest.ram, guest.kernel, GuestModules{},
                                                     GuestUnwind::FramePointers);
  }
  void write_user(uint64_t address, Bytes bytes) {
    guest.user_spaces.at(task).write(GuestVirtual(address), bytes, PageTableBuilder::kUser);
  }
  void drop_data_symbols() const {
    erase_symbols(*guest.kernel, [](const GuestSymbol& each) { return each.type != 'T'; });
  }

  TaskKernel guest{GetParam()};
  GuestVirtual task = guest.add_process("worker");
  GuestVirtual mm = guest.get(task, "task_struct.mm");
  GuestVirtual program = guest.open("program");
  std::string said;
  Diagnostics diagnostics{as_lines([this](std::string_view text) { said += text; })};
  Heard heard;
  GuestPlans plans;
  std::unique_ptr<GuestStackWalker> walker = std::make_unique<GuestStackWalker>();
  GuestStack stack;
  SampledMm sampled_mm;
  uint64_t now = 100;
};

INSTANTIATE_TEST_SUITE_P(Trees, GuestTasks, testing::Bool());

TEST_P(GuestTasks, NamesTheTaskAndItsFileOnceAndThenReadsOnce) {
  guest.cache_first_page(program, 7);
  guest.set(task, "task_struct.pid", 9);
  EXPECT_EQ(sample(kCode + 8), (NamedCode{page_at(kCode), 4096, "/program", 12345, build(7)}));
  const CurrentTask found = stack.task.value_or(CurrentTask{});
  EXPECT_EQ(std::tie(found.pid, found.tid, found.comm), std::tuple(1, 9, "worker"));
  const VcpuState vcpu = guest.run(task, kCode);
  hold(vcpu);
  guest.ram->reads = 0;
  hold(vcpu);
  walker->account_for_code(now);
  EXPECT_EQ(guest.ram->reads, 1);
  EXPECT_EQ(heard.maps.size(), 1);
  EXPECT_EQ(said, "");
}

TEST_P(GuestTasks, FollowsTheTaskAmongCgroupsAndReadsEachPathOnce) {
  const VcpuState vcpu = guest.run(task, kCode);
  hold(vcpu);
  EXPECT_EQ(std::pair(comm(), walker->cgroup_path()),
            (std::pair<std::string, std::string_view>("worker", "")));
  for (const std::string_view path : {"/", "/system.slice/nginx.service", "/a/b/c"}) {
    guest.enter_cgroup(task, path);
    hold(vcpu);
    EXPECT_EQ(walker->cgroup_path(), path);
    guest.ram->reads = 0;
    hold(vcpu);
    EXPECT_EQ(walker->cgroup_path(), path);
    EXPECT_EQ(guest.ram->reads, 1);
  }
}

TEST_P(GuestTasks, CgroupInAnothersMemoryNeverGetsItsPath) {
  const VcpuState vcpu = guest.run(task, kCode);
  const GuestVirtual next_node = guest.get(guest.enter_cgroup(task, "/next"), "cgroup.kn");
  const GuestVirtual cgroup = guest.enter_cgroup(task, "/first");
  const auto renumber = [&](uint64_t serial) {
    guest.set(guest.member(cgroup, "cgroup.self"), "cgroup_subsys_state.serial_nr", serial);
  };
  hold(vcpu);
  EXPECT_EQ(walker->cgroup_path(), "/first");
  renumber(1);
  hold(vcpu);
  renumber(2);
  guest.set(cgroup, "cgroup.kn", next_node.value);
  EXPECT_EQ(walker->cgroup_path(), "");
  hold(vcpu);
  EXPECT_EQ(walker->cgroup_path(), "/next");
}

TEST_P(GuestTasks, CgroupInALoopOrWithAHugePathHasNone) {
  const GuestVirtual node = guest.get(guest.enter_cgroup(task, "/a"), "cgroup.kn");
  guest.set(node, "kernfs_node." + guest.node_parent(), node.value);
  sample(kCode);
  EXPECT_EQ(walker->cgroup_path(), "");
  guest.enter_cgroup(task, join(std::vector(11, std::string(100, 'x')), "/"));
  sample(kCode);
  EXPECT_EQ(walker->cgroup_path(), "");
}

TEST_P(GuestTasks, FindsEachOfManyAreasAndNothingBetween) {
  std::vector<TaskKernel::Vma> vmas(500);
  for (uint64_t i = 0; i < vmas.size(); ++i) {
    vmas[i] = {page_at(kCode + (i * 3 / 2 * 4096)), program, i};
  }
  guest.set_vmas(task, vmas);
  for (const auto& vma : vmas) {
    EXPECT_EQ(sample(vma.range.start).file_offset, vma.first_page * 4096);
    EXPECT_EQ(sample(vma.range.end - 1).range, vma.range);
  }
  for (const uint64_t gap : {kCode - 1, kCode + 8192, kLibrary}) EXPECT_EQ(sample(gap).path, "");
}

TEST_P(GuestTasks, TaskMustOwnThePageTablesUnlessItIsTheKernels) {
  VcpuState vcpu = guest.run(task, kCode);
  vcpu.privilege = 0;
  guest.run(guest.add_process("next"), kCode);
  hold(vcpu);
  EXPECT_EQ(comm(), "none");
  guest.write(GuestVirtual(TaskKernel::kPerCpu + 0x2040), bytes_of(guest.idle.value));
  hold(vcpu);
  EXPECT_EQ(comm(), "swapper/0");
  EXPECT_EQ(walker->account_for_code(now).number, 0);
  vcpu.privilege = 3;
  hold(vcpu);
  EXPECT_EQ(comm(), "none");
}

TEST_P(GuestTasks, ScatteredPerCpuPagesAreFoundAtTheFirstSampleInTheKernel) {
  guest.scatter_per_cpu_pages();
  VcpuState vcpu = guest.run(task, kCode);
  hold(vcpu);
  EXPECT_EQ(comm(), "none");
  vcpu.privilege = 0;
  vcpu.gs_base = TaskKernel::kPerCpu;
  hold(vcpu);
  hold(guest.run(task, kCode));
  EXPECT_EQ(comm(), "worker");
}

TEST_P(GuestTasks, ReusedObjectsLeaveNoStaleName) {
  EXPECT_EQ(sample(kCode).path, "/program");
  const GuestVirtual dentry = guest.get(guest.member(program, "file.f_path"), "path.dentry");
  guest.write(dentry + 128, as_bytes("another"));
  guest.set(guest.get(program, "file.f_inode"), "inode.i_generation", 2);
  EXPECT_EQ(sample(kCode).path, "/another");
  EXPECT_EQ(path_of({}), "//anon");
  guest.set_vmas(task, {{page_at(kLibrary), program}});
  EXPECT_EQ(sample(kCode).path, "");
  EXPECT_EQ(sampled_mm.number, 1);
  guest.set(guest.member(mm, "mm_struct.context"), "context.ctx_id", 77);
  EXPECT_EQ(sample(kLibrary).path, "/another");
  EXPECT_EQ(sampled_mm.number, 2);
}

TEST_P(GuestTasks, FileThatIsGoneBeforeItIsReadGetsNoName) {
  hold(guest.run(task, kCode));
  guest.set(guest.get(program, "file.f_inode"), "inode.i_ino", 5);
  sampled_mm = walker->account_for_code(now);
  EXPECT_EQ(told(kCode).path, "");
}

TEST_P(GuestTasks, AnotherVcpusEarlierSampleGetsItsMapsOrNone) {
  sample(kCode);
  now -= 10;
  EXPECT_EQ(sample(kCode).path, "/program");
  now += 20;
  EXPECT_EQ(path_of(guest.open("new")), "/new");
  now -= 5;
  EXPECT_EQ(path_of(program), "");
  EXPECT_EQ(heard.at(1, kCode, now + 10).path, "/new");
}

TEST_P(GuestTasks, PathsAreThoseOfProcMaps) {
  const GuestVirtual usr = guest.add_dentry(guest.top_of(guest.root), "usr");
  const GuestVirtual mount = guest.add_mount(guest.root, usr, OVERLAYFS_SUPER_MAGIC);
  const GuestVirtual ls = guest.add_dentry(guest.add_dentry(guest.top_of(mount), "bin"), "ls");
  EXPECT_EQ(path_of(guest.open(mount, ls)), "/usr/bin/ls");
  const GuestVirtual layer = guest.open("in_layer");
  guest.set_path(guest.member(layer, "backing_file.user_path"), mount, ls);
  EXPECT_EQ(path_of(layer), "/usr/bin/ls");
  guest.set(ls, "dentry.d_hash", 0);
  EXPECT_EQ(path_of(guest.open(mount, ls)), "/usr/bin/ls (deleted)");
  EXPECT_EQ(path_of(guest.open(mount, guest.add_dentry({}, "memfd:x"))), "/memfd:x (deleted)");

  guest.set(guest.member(mm, "mm_struct.context"), "context.vdso", kCode);
  EXPECT_EQ(path_of({}), "[vdso]");
  EXPECT_FALSE(sampled_mm.lacks_first_page);
  write_user(kCode, TaskKernel::first_page(3));
  now += 2 * kSecond;
  EXPECT_EQ(path_of({}), "[vdso]");
  EXPECT_EQ(told(kCode).build_id, build(3));
}

TEST_P(GuestTasks, AContainersFileAlsoHasThePathThatTheGuestSees) {
  guest.enter_namespaces(guest.idle, guest.root, 0);
  const GuestVirtual disk =
      guest.add_mount(guest.root, guest.add_dentry(guest.top_of(guest.root), "var"));
  const GuestVirtual in_layer =
      guest.add_dentry(guest.add_dentry(guest.top_of(disk), "layer"), "app");
  const GuestVirtual file = guest.open(disk, in_layer);
  EXPECT_EQ(path_of(file), "/var/layer/app");
  EXPECT_EQ(told(kCode).outer_path, "");

  const GuestVirtual overlay = guest.add_mount({}, {}, OVERLAYFS_SUPER_MAGIC);
  guest.set_path(guest.member(file, "file.f_path"), overlay,
                 guest.add_dentry(guest.top_of(overlay), "app"));
  guest.set(guest.get(file, "file.f_inode"), "inode.i_dentry",
            guest.member(in_layer, "dentry.d_alias").value);
  EXPECT_EQ(path_of(file), "/app");
  EXPECT_EQ(told(kCode).outer_path, "/var/layer/app");
}

TEST_P(GuestTasks, BuildIdComesWhenItsPageDoes) {
  const GuestVirtual page = guest.cache_first_page(program, 7);
  guest.set(page, "page.flags", 0);
  EXPECT_EQ(sample(kCode).build_id, BuildId());
  EXPECT_TRUE(sampled_mm.lacks_first_page);
  guest.set(page, "page.flags", 4);
  now += 2 * kSecond;
  EXPECT_EQ(sample(kCode).build_id, build(7));
  EXPECT_FALSE(sampled_mm.lacks_first_page);
}

TEST_P(GuestTasks, DoesWithoutDataSymbols) {
  drop_data_symbols();
  guest.set_vmas(task, {{page_at(kCode - 4096), program, 0, false}, {page_at(kCode), program, 1}});
  write_user(kCode - 4096, TaskKernel::first_page(5));
  EXPECT_EQ(sample(kCode).build_id, build(5));
  EXPECT_EQ(comm(), "worker");
  EXPECT_NE(said.find("no_page_cache"), std::string::npos);
  EXPECT_EQ(read_guest_processes(*guest.kernel, diagnostics).at(0).leader.comm, "worker");
}

TEST_P(GuestTasks, SaysThatItNeedsBtf) {
  erase_symbols(*guest.kernel, [](const GuestSymbol& each) { return each.type == 'R'; });
  EXPECT_EQ(open_task_reader(guest.kernel, heard, diagnostics), nullptr);
  EXPECT_NE(said.find("no_task_layout its kernel has no BTF"), std::string::npos);
  EXPECT_THROW(read_guest_processes(*guest.kernel, diagnostics), Error);
}

TEST_P(GuestTasks, CopiedStackHasAllCodeAndItsCallersAreCheckedAgain) {
  copy_stacks();
  const auto map_library = [&](std::string_view name) {
    guest.set_vmas(task, {{page_at(kCode), program},
                          {page_at(kLibrary), guest.open(name)},
                          {range_of(kStack, 8192), {}, 0, false}});
  };
  map_library("first.so");
  write_user(kStack + 16, bytes_of(kLibrary + 5));
  sample(kCode);
  EXPECT_EQ(told(kLibrary).path, "/first.so");
  EXPECT_EQ(told(kStack).path, "");
  EXPECT_TRUE(stack.user.empty());
  EXPECT_EQ(stack.user_copy.value_or(Bytes()).size(), 4096);
  EXPECT_EQ(ByteReader(stack.user_copy.value_or(Bytes())).at(16).u64(), kLibrary + 5);
  EXPECT_TRUE(stack.copy_lacks_page);

  map_library("second.so");
  write_user(kStack + 4096, bytes_of(kCode));
  sample(kCode);
  EXPECT_EQ(told(kLibrary).path, "/second.so");
  EXPECT_EQ(stack.user_copy.value_or(Bytes()).size(), 8192);
  EXPECT_FALSE(stack.copy_lacks_page);
}

TEST_P(GuestTasks, HugeSpaceIsDescribedOverSeveralSamples) {
  copy_stacks();
  std::vector<TaskKernel::Vma> vmas(3000);
  for (uint64_t i = 0; i < vmas.size(); ++i) vmas[i] = {page_at(kCode + (i * 8192))};
  guest.set_vmas(task, vmas);
  sample(kCode);
  EXPECT_LT(heard.maps.size(), vmas.size());
  for (int i = 0; i < 5; ++i) sample(kCode);
  EXPECT_EQ(heard.maps.size(), vmas.size());
}

TEST_P(GuestTasks, OldSpacesEnd) {
  const VcpuState vcpu = guest.run(task, kLibrary);
  for (uint64_t id = 0; id < 5000; ++id) {
    guest.set(guest.member(mm, "mm_struct.context"), "context.ctx_id", id);
    hold(vcpu);
    walker->account_for_code(++now);
  }
  EXPECT_EQ(heard.mms, 5000);
  EXPECT_GT(heard.ended, 900);
  plans = {};
  walker = nullptr;
  EXPECT_EQ(heard.ended, 5000);
}

TEST_P(GuestTasks, LoopsEndWithNoName) {
  copy_stacks();
  const GuestVirtual folder = guest.add_dentry(guest.top_of(guest.root), "a");
  const GuestVirtual inner = guest.add_dentry(folder, "b");
  guest.set(folder, "dentry.d_parent", inner.value);
  guest.set(guest.member(folder, "dentry.d_name"), "qstr.len", UINT32_MAX);
  const GuestVirtual file = guest.open(guest.root, inner);
  const GuestVirtual node = guest.allocate();
  guest.set(node, "xa_node.slots", node.value + 2);
  guest.set(guest.get(file, "file.f_mapping"), "address_space.i_pages", node.value + 2);
  EXPECT_EQ(path_of(file), "");

  // Each word of this is a child in either kind of tree, and leads back.
  const uint64_t loop = guest.allocate().value | 0x1c;
  for (uint64_t at = 0; at < 256; at += 4) {
    if (at % 8 == (GetParam() ? 0 : 4)) guest.write(GuestVirtual(loop - 0x1c + at), bytes_of(loop));
  }
  guest.set(mm, guest.tree_name(), loop);
  guest.ram->reads = 0;
  EXPECT_EQ(sample(kCode).path, "");
  EXPECT_EQ(comm(), "worker");
  EXPECT_LT(guest.ram->reads, 200);
}

TEST_P(GuestTasks, ListsProcessesEvenFromADamagedList) {
  const GuestVirtual second = guest.add_process("sleeper");
  guest.set(second, "task_struct.__state", 0x2001);
  guest.set(second, "task_struct.real_parent", task.value);
  write_user(kStack, as_bytes(std::string_view("work\0-x\0", 8)));
  guest.set(mm, "mm_struct.arg_start", kStack);
  guest.set(mm, "mm_struct.arg_end", kStack + 8);
  const auto listing = [&] {
    std::string text;
    for (const GuestProcess& each : read_guest_processes(*guest.kernel, diagnostics)) {
      text += fmt::format("{} {} {} {} {};", each.leader.tid, each.parent, each.leader.state,
                          each.threads.at(0).comm, each.command_line);
    }
    return text;
  };
  EXPECT_EQ(listing(), "1 0 R worker work -x;2 1 S sleeper ;");
  EXPECT_EQ(said, "");
  guest.set(task, "task_struct.tasks", guest.member(second, "task_struct.tasks").value);
  guest.set(mm, "mm_struct.arg_end", UINT64_MAX);
  EXPECT_EQ(listing(), "1 0 R worker work -x;2 1 S sleeper ;");
  EXPECT_NE(said.find("task_list_damaged"), std::string::npos);
}

TEST_P(GuestTasks, WholeCommandLineHasAllArgumentsOrTheTitle) {
  using namespace std::string_literals;
  const auto line_of = [&](const std::string& memory, uint64_t arguments, uint64_t environment,
                           CommandLines lines = CommandLines::Whole) {
    write_user(kStack, as_bytes(memory));
    guest.set(mm, "mm_struct.arg_start", kStack);
    guest.set(mm, "mm_struct.arg_end", kStack + arguments);
    guest.set(mm, "mm_struct.env_start", kStack + arguments);
    guest.set(mm, "mm_struct.env_end", kStack + arguments + environment);
    return read_guest_processes(*guest.kernel, diagnostics, lines).at(0).command_line;
  };
  EXPECT_EQ(line_of("nginx\0-q\0KEY=secret\0"s, 9, 11), "nginx -q");
  EXPECT_EQ(line_of("nginx: worker\0ecret\0"s, 9, 11), "nginx: worker");
  EXPECT_EQ(line_of("nginx: worker\0ecret\0"s, 9, 11, CommandLines::Start), "nginx: wo");
  EXPECT_EQ(line_of("nginx: worker\0ecret\0"s, 9, 2), "nginx: work");
  const std::string pages(8192, 'x');
  EXPECT_EQ(line_of(pages, 9, 8000), pages.substr(4096));
  EXPECT_EQ(line_of(pages, 9000, 0), pages + "...");
  EXPECT_EQ(line_of(pages + "\0y\0"s, 8195, 0), pages + " y");
}

}  // namespace
}  // namespace kvmprof::guest
