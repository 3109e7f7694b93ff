#include "destinations/kcore_folder.h"

#include <elf.h>

#include <fmt/core.h>

#include "fake_tree.h"

namespace kvmprof::record {
namespace {

class KcoreFolderTest : public testing::Test {
 protected:
  static constexpr uint64_t kText = 0xffff'ffff'8100'0000;

  KcoreFolderTest() {
    const std::string memory = "kernel..secrets.module..";
    const Elf64_Ehdr header{
        .e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_CORE,
        .e_phoff = sizeof header,
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = 1};
    const Elf64_Phdr segment{.p_type = PT_LOAD,
                             .p_offset = sizeof header + sizeof segment,
                             .p_vaddr = kText,
                             .p_filesz = memory.size()};
    tree_.write("proc/kcore", fmt::format("{}{}{}", as_text(bytes_of(header)),
                                          as_text(bytes_of(segment)), memory));
    tree_.write("proc/kallsyms", "ffffffff81000000 T _text\nffffffff81000008 T _etext\n");
    tree_.write("proc/modules", "kvm 8 0 - Live 0xffffffff81000010\n");
  }

  void record_as(std::string_view contents) const {
    EarlierKcoreFolder(output_).keep_as_previous();
    tree_.write("perf.data", contents);
    KcoreFolder(tree_.root() + "/proc").wrap(output_);
  }

  FakeTree tree_;
  std::string output_ = tree_.root() + "/perf.data";
};

TEST_F(KcoreFolderTest, HasTheCodeAndNoOtherMemory) {
  record_as("samples");
  EXPECT_EQ(read_file(output_ + "/data"), "samples");
  const kvm::Kcore copy(output_ + "/kcore_dir/kcore");
  EXPECT_EQ(as_text(copy.copy(kvm::HostAddress(kText), 8)), "kernel..");
  EXPECT_EQ(as_text(copy.copy(kvm::HostAddress(kText + 16), 8)), "module..");
  EXPECT_EQ(read_file(output_ + "/kcore_dir/kcore").find("secrets"), std::string::npos);
}

TEST_F(KcoreFolderTest, KeepsOneEarlierRecording) {
  for (const char* const contents : {"first", "second", "third"}) record_as(contents);
  EXPECT_EQ(read_file(output_ + ".old/data"), "second");
  EXPECT_EQ(list_directory(tree_.root()),
            (std::vector<std::string>{"perf.data", "perf.data.old", "proc"}));
}

TEST_F(KcoreFolderTest, ARecordingThatDoesNotBeginChangesNothing) {
  for (const char* const contents : {"first", "second"}) record_as(contents);
  {
    const EarlierKcoreFolder earlier(output_);
    EXPECT_FALSE(path_exists(output_));
  }
  EXPECT_EQ(read_file(output_ + "/data"), "second");
  EXPECT_EQ(read_file(output_ + ".old/data"), "first");
}

TEST_F(KcoreFolderTest, LeavesOtherFoldersAlone) {
  record_as("samples");
  tree_.write("perf.data/notes", "mine");
  EarlierKcoreFolder(output_).keep_as_previous();
  EXPECT_EQ(read_file(output_ + "/notes"), "mine");
}

TEST_F(KcoreFolderTest, NeedsAddresses) {
  tree_.write("proc/kallsyms", "0000000000000000 T _text\n0000000000000000 T _etext\n");
  EXPECT_THROW(KcoreFolder(tree_.root() + "/proc"), Error);
}

}  // namespace
}  // namespace kvmprof::record
