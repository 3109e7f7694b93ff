#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include <gtest/gtest.h>

#include "kvmprof/guest/x86/mmu/kernel_ram.h"
#include "kvmprof/kvm/ram/live_guest.h"
#include "kvmprof/kvm/ram/vmm_access.h"

#include "layouts.h"
#include "ram/vmm_memory.h"
#include "x86/vmm_ram_layouts.h"

namespace kvmprof::kvm {
namespace {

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
    EXPECT_EQ(memory->resident(guest::kAllRam), GuestRanges{guest_range(5 * kPage, kPage)});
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
  const Range page = guest_range(5 * kPage, kPage);
  EXPECT_EQ(memory->touched(page), GuestRanges{page});
  EXPECT_EQ(memory->resident(page), GuestRanges{});
  EXPECT_EQ(word_at(*memory, 5 * kPage), 77);
}

// A fork shares anonymous pages as KSM does, and a pin copies them in the same way.
TEST(VmmMemory, LeavesSharedPagesShared) {
  OwnRam ram(4 * kMiB, false);
  for (uint64_t offset = 0; offset < 4 * kMiB; offset += kPage) ram.put(offset, offset);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const UniqueFd waiting_end(ends[0]);
  UniqueFd releasing_end(ends[1]);
  const int child = fork();
  if (child == 0) {
    releasing_end = {};
    _exit(static_cast<int>(read(waiting_end.get(), ends.data(), 1)));
  }
  std::vector<uint64_t> words(4 * kMiB / 8);
  const auto memory = VmmProcess(getpid()).memory({{{guest_range(0, 4 * kMiB), ram.at(0)}}});
  EXPECT_TRUE(memory->read({}, std::as_writable_bytes(std::span(words))));
  EXPECT_EQ(words[5 * kPage / 8], 5 * kPage);

  std::vector<uint64_t> entries(4 * kMiB / kPage);
  read_fully_at(open_regular_file("/proc/self/pagemap").get(),
                std::as_writable_bytes(std::span(entries)), ram.at(0).value / kPage * 8);
  constexpr uint64_t kPresentAndExclusive = uint64_t{0x81} << 56;
  EXPECT_EQ(std::ranges::count(entries, uint64_t{1} << 63,
                               [](uint64_t entry) { return entry & kPresentAndExclusive; }),
            entries.size());
  releasing_end = {};
  waitpid(child, nullptr, 0);
}

TEST(VmmMemory, SaysWhenTheVmmIsGone) { EXPECT_THROW(VmmProcess(INT32_MAX), VmmUnreadable); }

std::shared_ptr<const guest::PhysicalMemory> own_ram_for(const guest::VcpuState& vcpu) {
  Diagnostics diagnostics;
  return LiveGuest(getpid(), [] { return std::nullopt; }, diagnostics).find_ram(vcpu);
}

TEST(GuestRam, FollowsKvmsMemslots) {
  OwnRam ram(2 * kMiB, false);
  ram.put(kMiB, 7);
  KvmMemslots memslots{{{guest_range(0, kMiB), ram.at(0)}}};
  Diagnostics diagnostics;
  LiveGuest guest(getpid(), [&] { return memslots; }, diagnostics);
  const auto memory = guest.find_ram({});
  EXPECT_EQ(word_at(*memory, 9 * kGiB), std::nullopt);
  memslots.writable.push_back({guest_range(9 * kGiB, kMiB), ram.at(kMiB)});
  guest.follow_ram();
  EXPECT_EQ(word_at(*memory, 9 * kGiB), 7);

  memslots.is_confidential = true;
  EXPECT_THROW(guest.follow_ram(), VmmUnreadable);
}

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
  const auto memory = own_ram_for(long_mode_vcpu(kPage, 0x1234'5000));
  EXPECT_EQ(word_at(*memory, 5 * kPage), 0xfeeb);
  EXPECT_EQ(word_at(*memory, (2 * kMiB) - 8), 0);
  EXPECT_EQ(word_at(*memory, 2 * kMiB), std::nullopt);
  EXPECT_THROW(own_ram_for(long_mode_vcpu(kPage, 0x1234'6000)), Error);
}

TEST(GuestRam, APageTableTellsWhichEndIsTheNeighbours) {
  OwnRam ram(kMiB + (3 * kPage), false);
  map_code(ram, 0, kPage, 0x7000);
  const auto memory = own_ram_for(long_mode_vcpu(kPage, 0x7000));
  EXPECT_EQ(word_at(*memory, kPage), (2 * kPage) | 1);
  EXPECT_EQ(word_at(*memory, kMiB), std::nullopt);
}

TEST(GuestRam, GuestAddressesMayBeTheVmmsOwn) {
  OwnRam ram(5 * kPage, false);
  const uint64_t origin = ram.at(0).value;
  map_code(ram, origin, 0, 0x7000);
  const auto memory = own_ram_for(long_mode_vcpu(origin, 0x7000));
  EXPECT_EQ(word_at(*memory, origin + (4 * kPage)), 0xfeeb);
  EXPECT_EQ(word_at(*memory, std::bit_cast<uint64_t>(&origin)), std::nullopt);
}

TEST(GuestRam, WithoutPagingTheCodeLeadsToTheVmmsImage) {
  const UniqueFd program = open_regular_file("/proc/self/exe");
  const MemoryMap image(program.get(), kPage, PROT_READ, MAP_PRIVATE | MAP_32BIT);
  const auto start = std::bit_cast<uint64_t>(image.bytes().data());
  const auto memory = own_ram_for({.ip = start});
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
  kernel.symbols = guest::PackedSymbols({{GuestVirtual(0), 'D', "e820_table"}});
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
