// Looks through RAM for what may be a kernel.
#include <algorithm>
#include <functional>
#include <ranges>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "kvmprof/guest/kernel/linux_kernel.h"
#include "kvmprof/guest/x86/linux/trampoline.h"

#include "kernel/kallsyms_tables.h"
#include "kernel/vmcoreinfo.h"
#include "memory/touched_memory.h"

namespace kvmprof::guest {
namespace {

constexpr size_t kMaxVmcoreinfos = 16;
constexpr size_t kMaxTokenTables = 16;
constexpr size_t kMaxNeighbourhoods = 64;
constexpr uint64_t kChunkSize = 1 << 20;
constexpr uint64_t kBlockSize = 4 << 20;
// The offsets of the smallest kernel fill more pages than this.
constexpr size_t kMinPagesOfOffsets = 8;

// VMCOREINFO is among the first pages that a kernel allocates, so it lies near one end of a stretch
// of used RAM.
std::vector<GuestPhysical> blocks_from_the_edges(std::span<const Range<GuestPhysical>> touched) {
  std::vector<Range<GuestPhysical>> stretches;
  for (const Range<GuestPhysical>& range : touched) {
    const GuestPhysical start(align_down(range.start.value, kBlockSize));
    if (stretches.empty() || stretches.back().end < start) stretches.push_back({start, start});
    stretches.back().end = GuestPhysical(align_up(range.end.value, kBlockSize));
  }
  std::vector<std::pair<uint64_t, GuestPhysical>> by_depth;
  for (const auto& [start, end] : stretches) {
    for (GuestPhysical block = start; block < end; block = block + kBlockSize) {
      by_depth.emplace_back(std::min(block - start, end - block - kBlockSize), block);
    }
  }
  std::ranges::sort(by_depth);
  std::vector<GuestPhysical> blocks(by_depth.size());
  std::ranges::copy(std::views::values(by_depth), blocks.begin());
  return blocks;
}

std::vector<GuestPhysical> token_tables_in(const TouchedMemory& memory,
                                           Range<GuestPhysical> range) {
  constexpr uint64_t kMargin = kMaxTokenTableSize + kTokenIndexSize + 8;
  std::vector<GuestPhysical> tables;
  for (const size_t table : KallsymsTokens::find(memory.copy({range.start, range.end + kMargin}))) {
    if (table < range.size()) tables.push_back(range.start + table);
  }
  return tables;
}

// A swapped-out page is read only at every stride, and from the offsets on.
std::optional<GuestPhysical> token_table_in_image(const TouchedMemory& memory,
                                                  Range<GuestPhysical> part) {
  constexpr uint64_t kStride = kMinPagesOfOffsets * kGuestPageSize;
  const auto has_offsets = [&](GuestPhysical page) {
    return looks_like_offsets(memory.copy({page, page + kOffsetsSample}));
  };
  GuestPhysical at(align_up(part.start.value, kGuestPageSize));
  while (at < part.end && !(has_offsets(at) && has_offsets(at + kGuestPageSize))) at = at + kStride;
  if (at >= part.end) return std::nullopt;
  // The token table lies just ahead of the offsets, or follows them and the names.
  for (at = at - std::min(at - part.start, 4 * kStride); at < part.end; at = at + kStride) {
    const std::vector<GuestPhysical> tables = token_tables_in(memory, {at, at + kStride});
    if (!tables.empty()) return tables.front();
  }
  return std::nullopt;
}

class KernelSearch {
 public:
  KernelSearch(const PhysicalMemory& memory, const ClueVisitor& visit)
      : memory_(memory, TouchedMemory::Swapped::Zeros), visit_(visit) {}

  // Reading all of RAM takes seconds, so a glance at each page tells where to look first.
  void run() {
    const PhysicalRanges touched = memory_.touched(kAllRam);
    for (const GuestPhysical block : blocks_from_the_edges(touched)) {
      if (!done_) glance_at_pages(block);
    }
    std::ranges::stable_sort(runs_, std::greater(), &Range<GuestPhysical>::size);
    runs_.resize(std::min(runs_.size(), kMaxNeighbourhoods));
    for (const Range<GuestPhysical>& run : runs_) {
      // The token table lies just ahead of the offsets, or follows them and the names.
      scan({run.start - std::min(run.start.value, kChunkSize), run.end + kKallsymsBeforeTokens});
    }
    for (const Range<GuestPhysical>& range : touched) scan(range);
  }

 private:
  void glance_at_pages(GuestPhysical page) {
    const ByteBuffer samples =
        memory_.sample_pages(page, kBlockSize / kGuestPageSize, kOffsetsSample);
    for (ByteReader reader(samples); !reader.at_end(); page = page + kGuestPageSize) {
      glance_at(page, reader.bytes(kOffsetsSample));
    }
  }

  void glance_at(GuestPhysical page, Bytes sample) {
    if (as_text(sample).starts_with(Vmcoreinfo::kStart)) {
      if (vmcoreinfos_ < kMaxVmcoreinfos && Vmcoreinfo(memory_, page).locates_kallsyms()) {
        ++vmcoreinfos_;
        offer({KernelClue::Kind::Vmcoreinfo, page});
      }
    } else if (looks_like_offsets(sample)) {
      // A page or two may start among symbols of equal size.
      if (page - run_.end > 2 * kGuestPageSize) run_.start = page;
      run_.end = page + kGuestPageSize;
      if (run_.size() < kMinPagesOfOffsets * kGuestPageSize) return;
      if (runs_.empty() || runs_.back().start != run_.start) runs_.emplace_back();
      runs_.back() = run_;
    }
  }

  void scan(Range<GuestPhysical> range) {
    for (GuestPhysical chunk(align_down(range.start.value, kChunkSize));
         chunk < range.end && wants_token_tables(); chunk = chunk + kChunkSize) {
      if (!scanned_.insert(chunk).second) continue;
      for (const GuestPhysical table : token_tables_in(memory_, {chunk, chunk + kChunkSize})) {
        if (!wants_token_tables()) break;
        ++token_tables_;
        offer({KernelClue::Kind::TokenTable, table});
      }
    }
  }

  bool wants_token_tables() const { return !done_ && token_tables_ < kMaxTokenTables; }
  void offer(const KernelClue& clue) { done_ = done_ || !visit_(clue); }

  TouchedMemory memory_;
  const ClueVisitor& visit_;
  bool done_ = false;
  size_t vmcoreinfos_ = 0;
  size_t token_tables_ = 0;
  Range<GuestPhysical> run_;  // of pages that look like offsets
  std::vector<Range<GuestPhysical>> runs_;
  std::set<GuestPhysical> scanned_;
};

}  // namespace

void follow_trampolines(const PhysicalMemory& memory, const ClueVisitor& visit) {
  for (const BootedImage& image : find_booted_images(memory)) {
    for (const Range<GuestPhysical>& part : image.parts) {
      const std::optional<GuestPhysical> table = token_table_in_image(TouchedMemory(memory), part);
      if (!table) continue;
      if (!visit({KernelClue::Kind::TokenTable, *table, image.tables})) return;
      break;
    }
  }
}

void search_for_kernels(const PhysicalMemory& memory, const ClueVisitor& visit) {
  KernelSearch(memory, visit).run();
}

}  // namespace kvmprof::guest
