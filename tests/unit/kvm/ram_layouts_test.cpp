#include <algorithm>

#include <gtest/gtest.h>

#include "kvmprof/base/text.h"

#include "layouts.h"
#include "x86/vmm_ram_layouts.h"

namespace kvmprof::kvm {
namespace {

constexpr uint64_t kBase = 0x7f00'0000'0000;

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
                      .shared = true,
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
  RamLayout settled(const StatedRam& stated, uint64_t zero, uint64_t low, uint64_t high = 0,
                    uint64_t high_start = 4 * kGiB) const {
    GuestRanges seen{guest_range(0, low)};
    if (high > 0) seen.push_back(guest_range(high_start, high));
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

TEST(StatedRam, ReadsEachSpellingOfASize) {
  EXPECT_EQ(stated_by({"-m", "512"}).blocks, Sizes{512 * kMiB});
  EXPECT_EQ(stated_by({"-m", "1.5G,slots=2,maxmem=8G"}).blocks, Sizes{1536 * kMiB});
  EXPECT_EQ(stated_by({"-m", "size=262144k"}).blocks, Sizes{256 * kMiB});
  EXPECT_EQ(stated_by({"--memory", "size=4G,shared=on"}).blocks, Sizes{4 * kGiB});
  EXPECT_EQ(stated_by({"--memory", "size=0", "--memory-zone", "id=a,size=1G", "id=b,size=2G",
                       "--cpus", "boot=1"})
                .blocks,
            (Sizes{kGiB, 2 * kGiB}));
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
  EXPECT_TRUE(stated_by({"--platform", "tdx=on"}).encrypted);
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

TEST(RamLayouts, MemoryDevicesFollowTheRamInTheOrderOfTheirMaking) {
  Maps maps;
  const uint64_t later = maps.qemu_block(kGiB);
  const uint64_t placed = maps.qemu_block(kGiB / 2);
  const uint64_t second = maps.qemu_block(kGiB / 2);
  const uint64_t first = maps.qemu_block(kGiB / 2);
  const uint64_t ram = maps.qemu_block(kGiB);
  const StatedRam stated =
      stated_by({"-m", "size=1024,slots=255,maxmem=524288M", "-device",
                 "pc-dimm,id=d0,memdev=a,node=0", "-device", R"({"driver":"pc-dimm","memdev":"a"})",
                 "-device", "virtio-mem-pci,memdev=a,memaddr=0x200000000", "-object",
                 "memory-backend-ram,id=a,size=512M"});
  EXPECT_EQ(maps.settled(stated, ram, kGiB, 5 * kGiB),
            (RamLayout{{{guest_range(0, kGiB), VmmAddress(ram)},
                        {guest_range(4 * kGiB, kGiB / 2), VmmAddress(first)},
                        {guest_range(4608 * kMiB, kGiB / 2), VmmAddress(second)},
                        {guest_range(5 * kGiB, kGiB), VmmAddress(later)},
                        {guest_range(8 * kGiB, kGiB / 2), VmmAddress(placed)}}}));
}

TEST(RamLayouts, QemuMayPutHighRamAtOneTebibyte) {
  Maps maps;
  const uint64_t ram = maps.qemu_block(3 * kGiB);
  const RamLayout layout =
      maps.settled(stated_by({"-M", "q35", "-m", "3G"}), ram, 2 * kGiB, kGiB, 1024 * kGiB);
  EXPECT_EQ(layout.size(), 3 * kGiB);
  EXPECT_EQ(layout.to_vmm(GuestPhysical(1024 * kGiB)), VmmAddress(ram + (2 * kGiB)));
}

TEST(RamLayouts, CrosvmMapsOneFileInParts) {
  constexpr uint64_t kLow = 3328 * kMiB;
  Maps maps;
  const uint64_t high = maps.file(kGiB, 7, kLow);
  const uint64_t rest = maps.file(kLow - kMiB, 7, kMiB);
  maps.file(384 << 10, 7, 640 << 10);
  const uint64_t zero = maps.file(640 << 10, 7);
  for (const StatedRam& stated : {stated_by({"--mem", "size=4352"}), StatedRam()}) {
    const RamLayout layout = maps.settled(stated, zero, kLow, kGiB);
    EXPECT_EQ(layout.to_vmm(GuestPhysical(kMiB)), VmmAddress(rest));
    EXPECT_EQ(layout.to_vmm(kAboveHole), VmmAddress(high));
  }
}

TEST(RamLayouts, KvmtoolMapsTheHoleToo) {
  constexpr uint64_t kLow = 3328 * kMiB;
  Maps maps;
  const uint64_t low = maps.anonymous(kLow);
  maps.guard(768 * kMiB);
  const uint64_t high = maps.anonymous(kGiB);
  for (const StatedRam& stated : {stated_by({"--mem", "4352"}), StatedRam()}) {
    EXPECT_EQ(maps.settled(stated, low, kLow, kGiB), around_hole(low, kLow, high, kGiB));
  }
}

TEST(RamLayouts, DevicesAreNoRam) {
  Maps maps;
  maps.file(kGiB, 9, 0, "anon_inode:[vfio-device]");
  EXPECT_TRUE(maps.layouts({}).empty());
}

}  // namespace
}  // namespace kvmprof::kvm
