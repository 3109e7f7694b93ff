#include "kvmprof/kvm/ram/guest_ram.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include <gtest/gtest.h>

#include "kvmprof/base/text.h"
#include "kvmprof/guest/x86/mmu/kernel_ram.h"

#include "ram/ram_blocks.h"
#include "ram/vmm_memory.h"
#include "x86/vmm_ram_layouts.h"

namespace kvmprof::kvm {
namespace {

using Sizes = std::vector<uint64_t>;
using GuestRanges = std::vector<Range<GuestPhysical>>;

constexpr uint64_t kPage = 4096;
constexpr uint64_t kBase = 0x7f00'0000'0000;

Range<GuestPhysical> guest_range(uint64_t start, uint64_t size) {
  return {GuestPhysical(start), GuestPhysical(start + size)};
}

StatedRam stated_by(const std::vector<std::string>& arguments) {
  return ram_from_command_line(std::string("vmm") + '\0' + join(arguments, {"\0", 1}));
}

// Lays mappings one after the other. Each call gives the new one's address.
class Maps {
 public:
  explicit Maps(uint64_t start = kBase) : end_(start) {}

  uint64_t anonymous(uint64_t size) { return add(size, {.readable = true, .writable = true}); }
  uint64_t guard(uint64_t size = kPage) { return add(size, {}); }
  uint64_t file(uint64_t size, uint64_t inode, uint64_t offset = 0,
                std::string path = "/memfd:ram") {
    return add(size, {.readable = true,
                      .writable = true,
                      .offset = offset,
                      .inode = inode,
                      .path = std::move(path)});
  }
  uint64_t qemu_block(uint64_t size) {
    end_ = align_up(end_, 2 * kMiB);
    const uint64_t start = anonymous(size);
    guard();
    return start;
  }

  std::vector<RamLayout> layouts(const StatedRam& stated) const {
    return candidate_layouts(maps_, stated, 16 * kMiB);
  }

  // The layout that is left for a guest with `low` and `high` bytes around the hole, and whose
  // address zero is at `zero`.
  RamLayout settled(const StatedRam& stated, uint64_t zero, uint64_t low, uint64_t high = 0) const {
    GuestRanges seen{guest_range(0, low)};
    if (high > 0) seen.push_back(guest_range(4 * kGiB, high));
    RamLayout best;
    for (const RamLayout& layout : layouts(stated)) {
      const RamLayout part = confirmed_part(layout, seen);
      if (layout.to_vmm({}) == VmmAddress(zero) && part.size() > best.size()) best = part;
    }
    return best;
  }

  // Whether any guest, however it lies, could have kvmprof read this address along with its RAM.
  bool exposes(const StatedRam& stated, uint64_t ram, uint64_t address) const {
    return std::ranges::any_of(layouts(stated), [&](const RamLayout& layout) {
      const auto guest = layout.to_guest(VmmAddress(address));
      return layout.to_guest(VmmAddress(ram)) && guest && !layout.memslot_at(*guest)->doubtful;
    });
  }

 private:
  uint64_t add(uint64_t size, ProcessMapping mapping) {
    mapping.range = range_of(end_, size);
    maps_.push_back(std::move(mapping));
    return std::exchange(end_, end_ + size);
  }

  uint64_t end_;
  std::vector<ProcessMapping> maps_;
};

RamLayout around_hole(uint64_t low_at, uint64_t low, uint64_t high_at, uint64_t high) {
  return {{{guest_range(0, low), VmmAddress(low_at)},
           {guest_range(4 * kGiB, high), VmmAddress(high_at)}}};
}

TEST(StatedRam, ReadsEachSpellingOfASize) {
  EXPECT_EQ(stated_by({"-m", "512"}).blocks, Sizes{512 * kMiB});
  EXPECT_EQ(stated_by({"-m", "1.5G,slots=2,maxmem=8G"}).blocks, Sizes{1536 * kMiB});
  EXPECT_EQ(stated_by({"-m", "size=262144k"}).blocks, Sizes{256 * kMiB});
  EXPECT_EQ(stated_by({"--memory", "size=4G,shared=on"}).blocks, Sizes{4 * kGiB});
  EXPECT_EQ(stated_by({"-m", "much", "-m", ""}).blocks, Sizes{});
  EXPECT_EQ(stated_by({"-M", "pc,max-ram-below-4g=1G"}).below_4g, kGiB);
}

TEST(StatedRam, OrdersNodesByTheirIds) {
  const StatedRam stated = stated_by(
      {"-m", "3G", "-object", R"({"qom-type":"memory-backend-ram","id":"b","size":2147483648})",
       "-object", "memory-backend-file,id=a,size=1G", "-numa", "node,nodeid=1,memdev=b", "-numa",
       "node,nodeid=0,memdev=a"});
  EXPECT_EQ(stated.blocks, (Sizes{kGiB, 2 * kGiB}));
  EXPECT_FALSE(stated.encrypted);
}

TEST(StatedRam, KnowsAnEncryptedGuest) {
  EXPECT_TRUE(stated_by({"-object", "sev-guest,id=s"}).encrypted);
  EXPECT_TRUE(stated_by({"-object", R"({"qom-type": "tdx-guest", "id": "t"})"}).encrypted);
}

TEST(StatedRam, ReadsJsonAsQemuDoes) {
  for (const char* object :
       {"{\n\t\"qom-type\":\t\"sev-guest\"\n}", R"({"qom-type":"sev\u002dguest"})",
        R"({'qom-type':'sev-snp-guest'})", R"({"id":"a,qom-type:b","qom-type":"tdx-guest"})"}) {
    EXPECT_TRUE(stated_by({"-object", object}).encrypted) << object;
  }
  const char* const backend = R"({"mem-path":"/a,size=1","id":"m","size":1073741824})";
  EXPECT_EQ(stated_by({"-object", backend, "-numa", "node,memdev=m"}).blocks, Sizes{kGiB});
}

TEST(StatedRam, LearnsNothingFromDamagedJson) {
  const std::string deep = R"({"id":)" + std::string(100'000, '[');
  for (const char* object :
       {"{", R"({"qom-type":7,"id":"m","size":-1})", R"({"id":"m","size":"1G"})", deep.c_str()}) {
    const StatedRam stated = stated_by({"-object", object, "-numa", "node,memdev=m"});
    EXPECT_TRUE(stated.blocks.empty() && !stated.encrypted);
  }
}

TEST(RamLayouts, TheGuestSettlesWhereQemuSplitItsBlock) {
  Maps maps;
  const uint64_t ram = maps.qemu_block(6 * kGiB);
  for (const StatedRam& stated : {stated_by({"-m", "6G"}), StatedRam()}) {
    for (const uint64_t low : {2 * kGiB, 3 * kGiB, 3584 * kMiB}) {
      const uint64_t high = (6 * kGiB) - low;
      EXPECT_EQ(maps.settled(stated, ram, low, high), around_hole(ram, low, ram + low, high));
    }
  }
  EXPECT_EQ(maps.settled(stated_by({"-m", "6G", "-machine", "q35,max-ram-below-4g=1G"}), ram, kGiB,
                         5 * kGiB),
            around_hole(ram, kGiB, ram + kGiB, 5 * kGiB));
}

TEST(RamLayouts, AnUnknownSplitLeavesOnlyLowMemory) {
  Maps maps;
  const uint64_t ram = maps.qemu_block(4 * kGiB);
  EXPECT_EQ(maps.settled({}, ram, kGiB, 3 * kGiB),
            (RamLayout{{{guest_range(0, kGiB), VmmAddress(ram)}}}));
}

TEST(RamLayouts, FirmwareMayKeepTheTopOfLowMemory) {
  Maps maps;
  const uint64_t ram = maps.qemu_block(3 * kGiB);
  EXPECT_EQ(maps.settled({}, ram, 2030 * kMiB, kGiB),
            around_hole(ram, 2030 * kMiB, ram + (2 * kGiB), kGiB));
}

TEST(RamLayouts, NodesComeInTheOrderOfTheirMakingFirst) {
  Maps maps;
  const uint64_t second = maps.qemu_block(2 * kGiB);
  const uint64_t first = maps.qemu_block(2 * kGiB);
  const StatedRam stated{.blocks = {2 * kGiB, 2 * kGiB}};
  EXPECT_EQ(maps.layouts(stated).front().to_vmm({}), VmmAddress(first));
  EXPECT_EQ(maps.settled(stated, second, 2 * kGiB, 2 * kGiB),
            around_hole(second, 2 * kGiB, first, 2 * kGiB));
  const RamLayout pc = maps.settled(stated, first, 3 * kGiB, kGiB);
  EXPECT_EQ(pc.to_vmm(GuestPhysical(2 * kGiB)), VmmAddress(second));
  EXPECT_EQ(pc.to_vmm(GuestPhysical(3 * kGiB)), std::nullopt);
  EXPECT_EQ(pc.to_vmm(kAboveHole), VmmAddress(second + kGiB));
}

TEST(RamLayouts, FirecrackersPartsMayBeApartOrMerged) {
  constexpr uint64_t kLow = 3328 * kMiB;
  constexpr uint64_t kHigh = 768 * kMiB;
  Maps apart;
  const uint64_t high = apart.anonymous(kHigh);
  apart.guard(2 * kPage);
  const uint64_t low = apart.anonymous(kLow);
  EXPECT_EQ(apart.settled({}, low, kLow, kHigh), around_hole(low, kLow, high, kHigh));

  Maps merged;
  const uint64_t both = merged.anonymous(kLow + kHigh);
  EXPECT_EQ(merged.settled({}, both + kHigh, kLow, kHigh),
            around_hole(both + kHigh, kLow, both, kHigh));
}

TEST(RamLayouts, CloudHypervisorHasAFileForEachPart) {
  Maps maps;
  const uint64_t high = maps.file(kGiB, 8);
  const uint64_t low = maps.file(3 * kGiB, 7);
  for (const StatedRam& stated : {stated_by({"--memory", "size=4G"}), StatedRam()}) {
    EXPECT_EQ(maps.settled(stated, low, 3 * kGiB, kGiB), around_hole(low, 3 * kGiB, high, kGiB));
  }
}

TEST(RamLayouts, ABlockMayBeInSeveralMappings) {
  Maps maps;
  const uint64_t file = maps.file(kGiB / 2, 7);
  maps.file(kGiB / 2, 7, kGiB / 2);
  const uint64_t stack = maps.anonymous(8 * kMiB);
  const uint64_t anonymous = maps.anonymous(1016 * kMiB);
  maps.anonymous(8 * kMiB);
  maps.guard();
  const StatedRam stated{.blocks = {kGiB}};
  for (const uint64_t ram : {file, anonymous}) {
    EXPECT_EQ(maps.settled(stated, ram, kGiB).size(), kGiB);
    EXPECT_EQ(maps.settled({}, ram, kGiB).size(), kGiB);
    EXPECT_FALSE(maps.exposes(stated, ram, stack));
  }
}

TEST(RamLayouts, NeighboursAreNeverExposed) {
  Maps maps;
  const uint64_t stack = maps.anonymous(8 * kMiB);
  const uint64_t ram = maps.anonymous(3 * kGiB);
  const uint64_t heap = maps.anonymous((20 * kMiB) + kPage);
  for (const StatedRam& stated : {stated_by({"-m", "3G"}), StatedRam()}) {
    EXPECT_TRUE(maps.exposes(stated, ram, ram + kGiB));
    EXPECT_FALSE(maps.exposes(stated, ram, stack));
    EXPECT_FALSE(maps.exposes(stated, ram, heap));
  }
}

TEST(RamLayouts, AMergedNeighbourIsLeftOutAtEitherEnd) {
  constexpr uint64_t kHeap = (3 * kMiB) + kPage;
  for (const StatedRam& stated : {stated_by({"-m", "256"}), StatedRam()}) {
    for (const uint64_t ram : {kBase, kBase + (5 * kPage)}) {
      for (const uint64_t heap : {ram - kHeap, ram + (256 * kMiB)}) {
        Maps maps(std::min(ram, heap));
        maps.anonymous((256 * kMiB) + kHeap);
        EXPECT_EQ(maps.settled(stated, ram, 256 * kMiB).size(), 256 * kMiB);
        EXPECT_FALSE(maps.exposes(stated, ram + (128 * kMiB), heap));
        EXPECT_FALSE(maps.exposes(stated, ram + (128 * kMiB), heap + kHeap - 1));
      }
    }
  }
}

TEST(RamLayouts, AMergedMallocArenaIsLeftOut) {
  Maps maps;
  const uint64_t ram = maps.anonymous((128 + 4) * kMiB);
  maps.guard(60 * kMiB);
  EXPECT_EQ(maps.settled({}, ram, 132 * kMiB).size(), 128 * kMiB);
}

TEST(RamLayouts, DevicesAreNoRam) {
  Maps maps;
  maps.file(kGiB, 9, 0, "anon_inode:[vfio-device]");
  EXPECT_TRUE(maps.layouts({}).empty());
}

// This process stands in for the VMM.
class OwnRam {
 public:
  OwnRam(uint64_t size, bool shared)
      : file_(shared ? memfd_create("ram", 0) : -1),
        reserve_(-1, size + (2 * kPage), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS),
        bytes_(reserve_.bytes().subspan(kPage, size)) {
    EXPECT_TRUE(!shared || ftruncate(file_.get(), static_cast<off_t>(size)) == 0);
    const int flags = MAP_FIXED | (shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS);
    EXPECT_NE(mmap(bytes_.data(), size, PROT_READ | PROT_WRITE, flags, file_.get(), 0), MAP_FAILED);
    madvise(bytes_.data(), size, MADV_NOHUGEPAGE);
  }

  int fd() const { return file_.get(); }
  VmmAddress at(uint64_t offset) const {
    return VmmAddress(std::bit_cast<uint64_t>(&bytes_[offset]));
  }
  void put(uint64_t offset, uint64_t word) { std::memcpy(&bytes_[offset], &word, sizeof word); }

  ptrdiff_t resident_pages() const {
    std::vector<unsigned char> pages(bytes_.size() / kPage);
    EXPECT_EQ(mincore(bytes_.data(), bytes_.size(), pages.data()), 0);
    return std::ranges::count(pages, 1);
  }

 private:
  UniqueFd file_;
  MemoryMap reserve_;
  MutableBytes bytes_;
};

std::optional<uint64_t> word_at(const guest::PhysicalMemory& memory, uint64_t address) {
  uint64_t word = 1;
  if (!memory.read(GuestPhysical(address), mutable_bytes_of(word))) return std::nullopt;
  return word;
}

TEST(VmmMemory, ReadsNothingButItsLayout) {
  OwnRam ram(4 * kMiB, false);
  for (uint64_t offset = 0; offset < 4 * kMiB; offset += kPage / 2) ram.put(offset, offset);
  RamLayout layout = around_hole(ram.at(kMiB).value, kMiB, ram.at(2 * kMiB).value, kMiB);
  layout.memslots.push_back({guest_range((4 * kGiB) + kMiB, kPage), ram.at(3 * kMiB), true});
  const auto memory = VmmProcess(getpid()).memory(layout);
  EXPECT_EQ(word_at(*memory, kPage), kMiB + kPage);
  EXPECT_EQ(word_at(*memory, 4 * kGiB), 2 * kMiB);
  for (const uint64_t outside :
       {kMiB - 4, kMiB, (4 * kGiB) - 4, (4 * kGiB) + kMiB, UINT64_MAX - 3}) {
    EXPECT_EQ(word_at(*memory, outside), std::nullopt) << outside;
  }

  // More pieces than one system call takes.
  std::vector<uint64_t> words(3000);
  std::vector<guest::PhysicalMemory::Piece> pieces;
  pieces.reserve(words.size());
  for (size_t i = 0; i < words.size(); ++i) {
    pieces.push_back({GuestPhysical(i * kPage % kMiB), mutable_bytes_of(words[i])});
  }
  ASSERT_TRUE(memory->read_all(pieces));
  for (size_t i = 0; i < words.size(); ++i) ASSERT_EQ(words[i], kMiB + (i * kPage % kMiB));
}

TEST(VmmMemory, LeavesUntouchedPagesAlone) {
  for (const bool shared : {false, true}) {
    OwnRam ram(4 * kMiB, shared);
    ram.put(5 * kPage, 55);
    const auto memory = VmmProcess(getpid()).memory({{{guest_range(0, 4 * kMiB), ram.at(0)}}});
    EXPECT_EQ(memory->touched(), GuestRanges{guest_range(5 * kPage, kPage)});
    std::vector<uint64_t> words(4 * kMiB / 8, 1);
    ASSERT_TRUE(memory->read({}, std::as_writable_bytes(std::span(words))));
    EXPECT_EQ(std::exchange(words[5 * kPage / 8], 0), 55);
    EXPECT_EQ(std::ranges::max(words), 0);
    EXPECT_EQ(ram.resident_pages(), 1);

    ram.put(9 * kPage, 99);
    EXPECT_EQ(word_at(*memory, 9 * kPage), 99);
  }
}

TEST(VmmMemory, FindsPagesThatOnlyTheFileHas) {
  const OwnRam ram(kMiB, true);
  const uint64_t word = 77;
  ASSERT_EQ(pwrite(ram.fd(), &word, sizeof word, 7 * kPage), 8);
  const auto memory =
      VmmProcess(getpid()).memory({{{guest_range(0, kMiB / 2), ram.at(2 * kPage)}}});
  EXPECT_EQ(memory->touched(), GuestRanges{guest_range(5 * kPage, kPage)});
  EXPECT_EQ(word_at(*memory, 5 * kPage), 77);
}

TEST(VmmMemory, SaysWhenTheVmmIsGone) { EXPECT_THROW(VmmProcess(INT32_MAX), VmmUnreadable); }

guest::VcpuState long_mode_vcpu(uint64_t root, uint64_t ip) {
  return {.ip = ip, .cr0 = 0x8000'0011, .cr3 = root, .cr4 = 0x20, .long_mode = true};
}

// Four tables at `offset` that map `ip` to the page after them, in RAM that starts at `origin`.
void map_code(OwnRam& ram, uint64_t origin, uint64_t offset, uint64_t ip) {
  for (unsigned shift = 39; shift >= 12; shift -= 9, offset += kPage) {
    ram.put(offset + ((ip >> shift & 511) * 8), (origin + offset + kPage) | 1);
  }
  ram.put(offset, 0xfeeb);
}

TEST(GuestRam, PageTablesConfirmASmallRegion) {
  OwnRam ram(2 * kMiB, false);
  map_code(ram, 0, kPage, 0x1234'5000);
  const auto memory = find_guest_ram(getpid(), long_mode_vcpu(kPage, 0x1234'5000));
  EXPECT_EQ(word_at(*memory, 5 * kPage), 0xfeeb);
  EXPECT_EQ(word_at(*memory, (2 * kMiB) - 8), 0);
  EXPECT_EQ(word_at(*memory, 2 * kMiB), std::nullopt);
  EXPECT_THROW(find_guest_ram(getpid(), long_mode_vcpu(kPage, 0x1234'6000)), Error);
}

TEST(GuestRam, APageTableTellsWhichEndIsTheNeighbours) {
  OwnRam ram(kMiB + (3 * kPage), false);
  map_code(ram, 0, kPage, 0x7000);
  const auto memory = find_guest_ram(getpid(), long_mode_vcpu(kPage, 0x7000));
  EXPECT_EQ(word_at(*memory, kPage), (2 * kPage) | 1);
  EXPECT_EQ(word_at(*memory, kMiB), std::nullopt);
}

TEST(GuestRam, GuestAddressesMayBeTheVmmsOwn) {
  OwnRam ram(5 * kPage, false);
  const uint64_t origin = ram.at(0).value;
  map_code(ram, origin, 0, 0x7000);
  const auto memory = find_guest_ram(getpid(), long_mode_vcpu(origin, 0x7000));
  EXPECT_EQ(word_at(*memory, origin + (4 * kPage)), 0xfeeb);
  EXPECT_EQ(word_at(*memory, std::bit_cast<uint64_t>(&origin)), std::nullopt);
}

TEST(GuestRam, WithoutPagingTheCodeLeadsToTheVmmsImage) {
  const UniqueFd program = open_regular_file("/proc/self/exe");
  const MemoryMap image(program.get(), kPage, PROT_READ, MAP_PRIVATE | MAP_32BIT);
  const auto start = std::bit_cast<uint64_t>(image.bytes().data());
  const auto memory = find_guest_ram(getpid(), {.ip = start});
  EXPECT_EQ(word_at(*memory, start + 16), ByteReader(image.bytes()).at(16).u64());
  EXPECT_EQ(word_at(*memory, start + kPage), std::nullopt);
}

guest::LinuxKernel kernel_in(const OwnRam& ram) {
  return {.memory = VmmProcess(getpid()).memory({{{guest_range(0, kMiB), ram.at(0)}}})};
}

TEST(RamSeenByKernel, I386TellsByItsE820Table) {
  OwnRam ram(kMiB, false);
  ram.put(0, kPage);
  ram.put(kPage, 3);
  uint64_t entry = kPage + 4;
  for (const auto& fields : {Sizes{0, kGiB, 1}, Sizes{kGiB, kMiB, 2}, Sizes{4 * kGiB, kGiB, 1}}) {
    for (size_t i = 0; i < fields.size(); ++i) ram.put(entry + (8 * i), fields[i]);
    entry += 20;
  }
  guest::LinuxKernel kernel = kernel_in(ram);
  kernel.word_size = 4;
  kernel.symbols = {{GuestVirtual(0), 'D', "e820_table"}};
  EXPECT_EQ(guest::ram_seen_by(kernel, kAboveHole + kGiB),
            (GuestRanges{guest_range(0, kGiB), guest_range(4 * kGiB, kGiB)}));
  ram.put(kPage, UINT32_MAX);
  EXPECT_EQ(guest::ram_seen_by(kernel, kAboveHole), GuestRanges{});
}

TEST(RamSeenByKernel, LoopingTablesEndAtTheLimit) {
  OwnRam ram(kMiB, false);
  for (uint64_t entry = 0; entry < kPage; entry += 8) ram.put(entry, 1);
  guest::LinuxKernel kernel = kernel_in(ram);
  kernel.tables.format = guest::PageTables::Format::FiveLevel;
  EXPECT_EQ(guest::ram_seen_by(kernel, kAboveHole), GuestRanges{guest_range(0, 4 * kGiB)});
}

}  // namespace
}  // namespace kvmprof::kvm
