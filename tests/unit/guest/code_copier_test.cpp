#include "files/code_copier.h"

#include <linux/magic.h>

#include <gtest/gtest.h>

#include "kvmprof/guest/guest_counters.h"
#include "kvmprof/guest/x86/linux/stack_walker.h"

#include "files/page_cache.h"
#include "task_kernel.h"
#include "tasks/guest_task_reader.h"

namespace kvmprof::guest {
namespace {

// A process with a program, and with code of its own making after that.
class CodeCopierTest : public testing::Test, MmListener, CopyListener {
 public:
  static constexpr uint64_t kProgram = 0x400000;
  static constexpr uint64_t kGenerated = 0x800000;
  static constexpr uint64_t kPages = 40;

  CodeCopierTest() {
    contents.resize(kPages * kGuestPageSize, std::byte{0x90});
    guest.cache_file(program, contents);
    guest.set_vmas(task, {{range_of(kProgram, contents.size()), program},
                          {range_of(kGenerated, kGuestPageSize)}});
  }

  GuestVirtual inode_of(GuestVirtual file) const { return guest.get(file, "file.f_inode"); }
  FilePart read(GuestVirtual file, AddressRange offsets) const {
    return read_cached_file(*guest.kernel, plans.tasks->programs->files, inode_of(file), offsets);
  }

  // Gives the program a dynamic segment, whose table of hashes is in the page after.
  void claim_hash_table(uint64_t buckets) {
    ByteWriter out(contents);
    out.patch(offsetof(Elf64_Ehdr, e_phnum), uint16_t{2});
    out.patch(64, Elf64_Phdr{.p_type = PT_LOAD, .p_filesz = uint64_t{1} << 40});
    out.patch(64 + sizeof(Elf64_Phdr),
              Elf64_Phdr{.p_type = PT_DYNAMIC, .p_offset = 512, .p_filesz = 32});
    out.patch(512, std::array<uint64_t, 4>{DT_GNU_HASH, kGuestPageSize});
    out.patch(kGuestPageSize, std::array<uint64_t, 2>{buckets});
    guest.cache_file(program, contents);
    guest.set(inode_of(program), "inode.i_size", (uint64_t{1} << 40) + buckets);
  }

  void write_jit_map(std::string_view lines) {
    const GuestVirtual folder = guest.add_dentry(guest.top_of(guest.root), "tmp");
    guest.cache_file(guest.open(guest.root, guest.add_dentry(folder, "perf-7.map")),
                     as_bytes(lines));
    guest.enter_namespaces(task, guest.root, 7);
  }

  void take_sample(uint64_t ip) {
    GuestStack stack;
    walker.walk(plans, guest.run(task, ip), 127, stack);
    walker.account_for_code(now += 2'000'000'000);
  }
  // What the listener hears because of it.
  std::vector<std::string> sample(uint64_t ip) {
    take_sample(ip);
    EXPECT_EQ(copy_sampled_code(*plans.tasks, now), std::nullopt);
    return std::exchange(heard, {});
  }

  uint64_t begin_mm() override { return ++last_mm; }
  void add_code(uint64_t /*mm*/, const NamedCode& /*code*/, uint64_t /*time*/) override {}
  void end_mm(uint64_t /*mm*/) override {}
  void add_excerpt(uint64_t /*file*/, Bytes /*image*/) override { heard.emplace_back("excerpt"); }
  void add_file_code(uint64_t /*file*/, FileOffset offset, Bytes code) override {
    heard.push_back(
        fmt::format("pages {}+{}", offset.value / kGuestPageSize, code.size() / kGuestPageSize));
  }
  void add_jit_names(uint64_t /*mm*/, std::string_view lines, bool replaces,
                     uint64_t /*time*/) override {
    heard.push_back(fmt::format("{} {}", replaces ? "only" : "also", lines));
  }
  void add_generated_code(uint64_t /*mm*/, uint64_t address, Bytes code,
                          uint64_t /*time*/) override {
    heard.push_back(fmt::format("{:x}: {}", address, ByteReader(code).c_string()));
  }

  using Lines = std::vector<std::string>;

  TaskKernel guest{true};
  GuestVirtual task = guest.add_process("worker");
  GuestVirtual program = guest.open("program");
  ByteBuffer contents = TaskKernel::first_page(7);
  Diagnostics diagnostics;
  GuestPlans plans{std::make_shared<GuestUnwindPlan>(guest.ram, guest.kernel, GuestModules{},
                                                     GuestUnwind::FramePointers),
                   open_task_reader(guest.kernel, *this, diagnostics, this)};
  GuestStackWalker walker{8192};
  uint64_t now = 0;
  uint64_t last_mm = 0;
  Lines heard;
};

TEST_F(CodeCopierTest, ReadsThePageCacheAroundEvictedAndUnreadPages) {
  guest.set_cache_entry(program, 17, 0x1235);
  guest.set(guest.cache_pages(program, 19, ByteBuffer(kGuestPageSize)), "page.flags", 0);
  guest.set(guest.cache_pages(program, 20, ByteBuffer(kGuestPageSize)), "page.mapping", 0);
  const FilePart part = read(program, {(16 * kGuestPageSize) + 8, (21 * kGuestPageSize) + 8});
  const auto at = [](uint64_t page) { return ((page - 16) * kGuestPageSize) - 8; };
  EXPECT_EQ(part.runs,
            (std::vector<AddressRange>{{0, at(17)}, {at(18), at(19)}, {at(21), at(21) + 8}}));
  EXPECT_EQ(as_text(part.at(at(18), 2)), "\x90\x90");
  EXPECT_TRUE(read(program, range_of(256 * kGuestPageSize, 8)).runs.empty());
}

TEST_F(CodeCopierTest, ReadsEachPageOfALargeFolio) {
  ByteBuffer folio(4 * kGuestPageSize);
  for (size_t page = 0; page < 4; ++page)
    folio[page * kGuestPageSize] = static_cast<std::byte>(page + 1);
  guest.cache_pages(program, 20, folio);
  EXPECT_EQ(read(program, range_of(20 * kGuestPageSize, folio.size())).bytes, folio);
  EXPECT_EQ(read(program, range_of(22 * kGuestPageSize, 1)).bytes, ByteBuffer{std::byte{3}});
}

TEST_F(CodeCopierTest, CopiesAFileAndEachPageAroundItsSamplesOnce) {
  guest.set_cache_entry(program, 10, 0);
  EXPECT_EQ(sample(kProgram + kGuestPageSize), (Lines{"excerpt", "pages 0+10", "pages 11+7"}));
  EXPECT_EQ(sample(kProgram + kGuestPageSize), Lines{});
  guest.cache_pages(program, 10, ByteBuffer(kGuestPageSize));
  EXPECT_EQ(sample(kProgram + (25 * kGuestPageSize)), (Lines{"pages 10+1", "pages 18+22"}));
}

TEST_F(CodeCopierTest, CopiesACallersFileAtAProcesssFirstSample) {
  constexpr uint64_t kStack = 0x7ffc'0000'0000;
  guest.user_spaces.at(task).write(GuestVirtual(kStack), bytes_of(kProgram),
                                   PageTableBuilder::kUser);
  VcpuState vcpu = guest.run(task, kGenerated);
  vcpu.registers[VcpuState::Sp] = kStack;
  GuestStack stack;
  walker.walk(plans, vcpu, 127, stack);
  walker.account_for_code(now);
  copy_sampled_code(*plans.tasks, now);
  EXPECT_EQ(heard, (Lines{"excerpt", "pages 0+17"}));
}

TEST_F(CodeCopierTest, CopiesNothingOfAFileThatHasChangedSinceItsSample) {
  take_sample(kProgram);
  guest.set(inode_of(program), "inode.i_mtime_nsec", 1);
  copy_sampled_code(*plans.tasks, now);
  EXPECT_EQ(heard, Lines{});
}

TEST_F(CodeCopierTest, RefusesATableThatIsTooLargeAndPacesItselfAfterALargeOne) {
  const auto claim = [&](uint64_t buckets) {
    claim_hash_table(buckets);
    take_sample(kProgram);
    return copy_sampled_code(*plans.tasks, now);
  };
  EXPECT_EQ(claim(UINT32_MAX), std::nullopt);
  EXPECT_EQ(diagnostics.times(kGuestFileTooLarge.name), 1);
  const std::optional<uint64_t> owed = claim((CodeCopier::kMaxReadPerSecond / 4) + 1024);
  EXPECT_EQ(owed, now);
  EXPECT_EQ(copy_sampled_code(*plans.tasks, now + 1'000'000'000), std::nullopt);
  EXPECT_EQ(diagnostics.times(kGuestFilesLate.name), 0);
}

TEST_F(CodeCopierTest, CopiesGeneratedCodeAgainWhenItHasChanged) {
  const auto generate = [&](std::string_view code) {
    guest.user_spaces.at(task).write(GuestVirtual(kGenerated), as_bytes(code),
                                     PageTableBuilder::kUser);
  };
  generate("one");
  EXPECT_EQ(sample(kGenerated), Lines{"800000: one"});
  EXPECT_EQ(sample(kGenerated), Lines{});
  generate("two");
  EXPECT_EQ(sample(kGenerated), Lines{"800000: two"});
}

TEST_F(CodeCopierTest, FollowsTheJitMapThatTheProcessSees) {
  const GuestVirtual folder = guest.add_dentry(guest.top_of(guest.root), "tmp");
  guest.cache_file(guest.open(guest.root, guest.add_dentry(folder, "perf-7.map")),
                   as_bytes("covered\n"));
  const GuestVirtual mount = guest.add_mount(guest.root, folder, TMPFS_MAGIC);
  guest.cache_file(guest.open(mount, guest.add_dentry(guest.top_of(mount), "perf-1.map")),
                   as_bytes("other\n"));
  const GuestVirtual map = guest.open(mount, guest.add_dentry(guest.top_of(mount), "perf-7.map"));
  guest.enter_namespaces(task, guest.root, 7);
  const auto after = [&](std::string_view text) {
    guest.cache_file(map, as_bytes(text));
    return sample(kGenerated);
  };
  EXPECT_EQ(after("a\nb"), Lines{"also a\n"});
  EXPECT_EQ(after("a\nbc\n"), Lines{"also bc\n"});
  EXPECT_EQ(after("a\nbc\n"), Lines{});
  EXPECT_EQ(after("x\nyz\nw\n"), Lines{"only x\nyz\nw\n"});
  EXPECT_EQ(after(std::string_view("x\nyz\nw\nv\n\0\0u\nt\n", 15)), Lines{"only t\n"});
  guest.set(guest.get(guest.member(map, "file.f_path"), "path.dentry"), "dentry.d_hash", 0);
  EXPECT_EQ(sample(kGenerated), Lines{"only "});
  EXPECT_EQ(diagnostics.times(kGuestJitMapLost.name), 1);
}

TEST_F(CodeCopierTest, WithdrawsJitNamesThatItHadNoTimeToCheck) {
  write_jit_map("a\n");
  EXPECT_EQ(sample(kGenerated), Lines{"also a\n"});
  claim_hash_table((CodeCopier::kMaxReadPerSecond / 4) + 1024);
  take_sample(kProgram);
  take_sample(kGenerated);
  copy_sampled_code(*plans.tasks, now += 5'000'000'000);
  EXPECT_EQ(std::exchange(heard, {}).back(), "only ");
  EXPECT_EQ(sample(kGenerated), Lines{"also a\n"});
}

TEST_F(CodeCopierTest, WithdrawsJitNamesWhenItStopsFollowingTheirMap) {
  write_jit_map("a\n");
  for (size_t count = 0; count < CodeCopier::kMaxJitMaps; ++count) {
    ASSERT_EQ(sample(kGenerated), Lines{"also a\n"});
    guest.set(guest.member(guest.get(task, "task_struct.mm"), "mm_struct.context"),
              "context.ctx_id", 1000 + count);
  }
  EXPECT_EQ(sample(kGenerated), (Lines{"only ", "also a\n"}));
}

}  // namespace
}  // namespace kvmprof::guest
