// Page tables and memory dumps.
#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "kvmprof/guest/x86/memory_dump.h"

#include "fake_tree.h"
#include "guest_image.h"

namespace kvmprof::guest {
namespace {

using Format = PageTables::Format;
constexpr uint64_t kPaging = 0x80000001;

struct Shape {
  Format format;
  uint64_t address;
  size_t levels;
  uint64_t large_page;
};

class Paging : public testing::TestWithParam<Shape> {
 public:
  std::optional<Translation> at(uint64_t offset) const {
    return translate(ram, space.tables(), base + offset);
  }

  SparseRam ram;
  PageTableBuilder space{ram, {GetParam().format, GuestPhysical(0x1000)}, GuestPhysical(0x10000)};
  GuestVirtual base{GetParam().address};
};

INSTANTIATE_TEST_SUITE_P(Formats, Paging,
                         testing::Values(Shape{Format::TwoLevel, 0xc1400000, 2, 4 << 20},
                                         Shape{Format::Pae, 0xc1400000, 3, 2 << 20},
                                         Shape{Format::FourLevel, 0xffffc90040400000, 4, 2 << 20},
                                         Shape{Format::FiveLevel, 0xff4e8c0900400000, 5, 2 << 20}));

TEST_P(Paging, TranslatesASmallPage) {
  space.map(base + 0x3000, GuestPhysical(0x7654000));
  const Translation found = at(0x3123).value();
  EXPECT_EQ(found.address.value, 0x7654123U);
  EXPECT_EQ(found.contiguous, 0x1000U - 0x123);
  EXPECT_EQ(found.entry_count, GetParam().levels);
  EXPECT_EQ(found.entries[found.entry_count - 1U].value, 0x7654003U);
  EXPECT_TRUE(found.executable);
  EXPECT_FALSE(found.user);
  EXPECT_FALSE(at(0x4000));
}

TEST_P(Paging, TranslatesALargePageWhateverItsCachingBit) {
  space.map(base, GuestPhysical(0x8000000), 0x1000 | PageTableBuilder::kUser, 2);
  const Translation found = at(0x102345).value();
  EXPECT_EQ(found.address.value, 0x8102345U);
  EXPECT_EQ(found.contiguous, GetParam().large_page - 0x102345);
  EXPECT_TRUE(found.user);
}

TEST_P(Paging, ReadsAcrossScatteredPagesButNotAcrossAGap) {
  space.map(base, GuestPhysical(0x900000));
  space.map(base + 0x1000, GuestPhysical(0x500000));
  ram.write(GuestPhysical(0x900ffe), as_bytes("ab"));
  ram.write(GuestPhysical(0x500000), as_bytes("cd"));
  ByteBuffer bytes(4);
  ASSERT_TRUE(read_virtual(ram, space.tables(), base + 0xffe, bytes));
  EXPECT_EQ(as_text(bytes), "abcd");
  EXPECT_FALSE(read_virtual(ram, space.tables(), base + 0x1ffe, bytes));
}

TEST_P(Paging, RefusesAnAddressThatTheCpuWould) {
  space.map(base, GuestPhysical(0x900000));
  EXPECT_FALSE(at(uint64_t{1} << 62));
}

TEST_P(Paging, EndsInATableThatPointsToItself) {
  const size_t size = GetParam().format == Format::TwoLevel ? 4 : 8;
  for (uint64_t at = 0x1000; at < 0x2000; at += size)
    ram.write_word(GuestPhysical(at), 0x1003, size);
  EXPECT_EQ(at(5).value().address.value, 0x1005U);
  EXPECT_EQ(ram.reads, GetParam().levels);
}

TEST(LongPaging, KnowsGigabytePagesNoExecuteAndEncryption) {
  SparseRam ram;
  PageTableBuilder space(ram, {Format::FourLevel, GuestPhysical(0x1000)}, GuestPhysical(0x10000));
  const GuestVirtual address(0xffff888040000000);
  space.map(address, GuestPhysical(0x140000000), uint64_t{1} << 47, 3);
  ram.write_word(space.entry_for(address, 4),
                 0x10067 | PageTableBuilder::kNoExecute | (1ULL << 51));
  const Translation found = translate(ram, space.tables(), address + 0x3fffffff).value();
  EXPECT_EQ(found.address.value, 0x17fffffffU);
  EXPECT_FALSE(found.executable);
}

TEST(TwoLevelPaging, HasLargePagesOnlyWithPse) {
  SparseRam ram;
  ram.write_word(GuestPhysical(0x1000), 0x402083, 4);
  ram.write_word(GuestPhysical(0x402000), 0x9003, 4);
  VcpuState vcpu{.cr0 = kPaging, .cr3 = 0x1018};
  EXPECT_EQ(translate(ram, PageTables::of(vcpu), GuestVirtual(7)).value().address.value, 0x9007U);
  vcpu.cr4 = 0x10;
  EXPECT_EQ(translate(ram, PageTables::of(vcpu), GuestVirtual(7)).value().address.value,
            0x100400007U);
}

TEST(PageTablesOfVcpu, FollowTheControlRegisters) {
  EXPECT_EQ(PageTables::of({.cr0 = kPaging, .cr3 = 0x12345f8, .cr4 = 0x20}),
            (PageTables{Format::Pae, GuestPhysical(0x12345e0)}));
  EXPECT_EQ(PageTables::of(
                {.cr0 = kPaging, .cr3 = 0xe000800112345806, .cr4 = 0x20020, .long_mode = true}),
            (PageTables{Format::FourLevel, GuestPhysical(0x112345000)}));
  EXPECT_EQ(PageTables::of({.cr0 = kPaging, .cr4 = 0x1020, .long_mode = true}).format,
            Format::FiveLevel);
  const PageTables off = PageTables::of({.cr0 = 1, .cr3 = 0x5000, .cr4 = 0x20});
  EXPECT_EQ(translate(SparseRam(), off, GuestVirtual(0x7c00)).value().address.value, 0x7c00U);
}

class Dump : public testing::Test {
 public:
  struct Part {
    uint32_t address;
    uint32_t offset;
    uint32_t size;
  };

  template <typename Header, typename Segment>
  void write(uint16_t machine, const std::vector<Part>& parts) {
    const ByteBuffer note = vcpu_note();
    Header header{};
    std::memcpy(header.e_ident, ELFMAG, SELFMAG);
    header.e_ident[EI_CLASS] = sizeof header == sizeof(Elf64_Ehdr) ? ELFCLASS64 : ELFCLASS32;
    header.e_ident[EI_DATA] = ELFDATA2LSB;
    header.e_version = header.e_ident[EI_VERSION] = EV_CURRENT;
    header.e_type = ET_CORE;
    header.e_machine = machine;
    header.e_phoff = sizeof header;
    header.e_phentsize = sizeof(Segment);
    header.e_phnum = static_cast<uint16_t>(parts.size() + 1);
    put(0, bytes_of(header));
    uint64_t at = sizeof header;
    const auto add = [&](uint32_t type, Part part) {
      Segment segment{};
      segment.p_type = type;
      segment.p_paddr = part.address;
      segment.p_offset = part.offset;
      segment.p_filesz = part.size;
      put(std::exchange(at, at + sizeof segment), bytes_of(segment));
    };
    add(PT_NOTE, {0, 1024, static_cast<uint32_t>(note.size())});
    for (const Part& part : parts) add(PT_LOAD, part);
    put(1024, note);
  }

  void put(uint64_t offset, Bytes bytes) const {
    ASSERT_EQ(pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)),
              static_cast<ssize_t>(bytes.size()));
  }

  // The offsets are those of QEMU's QEMUCPUState.
  static ByteBuffer vcpu_note() {
    ByteBuffer bytes;
    ByteWriter note(bytes);
    for (const uint32_t word : {5U, 440U, 0U}) note.u32(word);
    note.c_string("QEMU", 4);
    const size_t state = note.size();
    note.zeros(440);
    note.patch<uint64_t>(state + 56, 0x7000);     // rsp
    note.patch<uint64_t>(state + 136, 0x401000);  // rip
    note.patch<uint32_t>(state + 160, 0xa0fb00);  // the flags of cs
    note.patch<uint64_t>(state + 264, 0x6500);    // the base of gs
    note.patch<uint32_t>(state + 280, 0xc0f300);  // the flags of ss
    note.patch<uint64_t>(state + 392, kPaging);
    note.patch<uint64_t>(state + 416, 0x3000);
    note.patch<uint64_t>(state + 424, 0x20);
    return bytes;
  }

  FakeTree folder;
  std::string path = folder.root() + "/core";
  UniqueFd file{creat(path.c_str(), 0600)};
};

TEST_F(Dump, GivesRegistersAndOnlyTheMemoryThatItHolds) {
  write<Elf64_Ehdr, Elf64_Phdr>(EM_X86_64,
                                {{0x5002, 3000, 4}, {0x5000, 2000, 4}, {0x9000, 3000, 4}});
  put(2000, as_bytes("abcd"));
  put(3000, as_bytes("cdef"));
  const MemoryDump dump(open_regular_file(path), path);
  ByteBuffer bytes(6);
  ASSERT_TRUE(dump.read(GuestPhysical(0x5000), bytes));
  EXPECT_EQ(as_text(bytes), "abcdef");
  EXPECT_FALSE(dump.read(GuestPhysical(0x5001), bytes));
  EXPECT_FALSE(dump.read(GuestPhysical(0x4fff), bytes));

  ASSERT_EQ(dump.vcpus().size(), 1U);
  const VcpuState& vcpu = dump.vcpus()[0];
  EXPECT_EQ(vcpu.registers[VcpuState::Sp], 0x7000U);
  EXPECT_EQ(vcpu.ip, 0x401000U);
  EXPECT_EQ(vcpu.gs_base, 0x6500U);
  EXPECT_EQ(vcpu.privilege, 3);
  EXPECT_TRUE(vcpu.code_is_64_bit);
  EXPECT_EQ(PageTables::of(vcpu), (PageTables{Format::FourLevel, GuestPhysical(0x3000)}));
}

TEST_F(Dump, MayBeOf32BitsAndSparse) {
  constexpr uint32_t kSize = 64 << 20;
  write<Elf32_Ehdr, Elf32_Phdr>(EM_386, {{0, 2000, kSize}});
  put(2000 + kSize - 1, as_bytes("x"));
  const MemoryDump dump(open_regular_file(path), path);
  EXPECT_EQ(PageTables::of(dump.vcpus().at(0)).format, Format::Pae);
  if (lseek(file.get(), 0, SEEK_HOLE) > kSize) GTEST_SKIP() << "the file system keeps no holes";
  const std::vector<Range<GuestPhysical>> touched = dump.touched(kAllRam);
  ASSERT_EQ(touched.size(), 2U);
  EXPECT_LT(touched[0].size() + touched[1].size(), kSize / 8);
  EXPECT_EQ(touched[1].end.value, kSize);
}

TEST_F(Dump, IsRefusedWhenCutShortOrOfAnotherKind) {
  EXPECT_THROW(MemoryDump(open_regular_file(path), path), Error);
  write<Elf64_Ehdr, Elf64_Phdr>(EM_X86_64, {{0, 0, 1 << 20}});
  EXPECT_THROW(MemoryDump(open_regular_file(path), path), Error);
  write<Elf64_Ehdr, Elf64_Phdr>(EM_AARCH64, {{0, 0, 100}});
  EXPECT_THROW(MemoryDump(open_regular_file(path), path), Error);
}

}  // namespace
}  // namespace kvmprof::guest
