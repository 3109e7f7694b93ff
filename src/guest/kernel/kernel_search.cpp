// Looks through RAM for what may be a kernel.
#include <algorithm>
#include <functional>
#include <ranges>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "kvmprof/guest/kernel/linux_kernel.h"

#include "kernel/kallsyms_tables.h"
#include "kernel/vmcoreinfo.h"
#include "memory/touched_memory.h"

namespace kvmprof::guest {
namespace {

constexpr size_t kMaxVmcoreinfos = 16;
constexpr size_t kMaxTokenTables = 16;
constexpr size_t kMaxNeighbourhoods = 64;
constexpr size_t kSampleSize = 32;
constexpr uint64_t kChunkSize = 1 << 20;
constexpr uint64_t kBlockSize = 4 << 20;
// The offsets of the smallest kernel fill more pages than this.
constexpr size_t kMinPagesOfOffsets = 8;

// The offsets in kallsyms rise or fall in steps the size of a function. Those that count from their
// own slot step back by its size between two names for one address.
bool looks_like_offsets(ByteReader sample) {
  constexpr int32_t kMaxStep = 1 << 20;
  bool rises = true;
  bool falls = true;
  bool uneven = false;
  int32_t last_step = 0;
  for (uint32_t last = sample.u32(); !sample.at_end();) {
    const uint32_t offset = sample.u32();
    const auto step = static_cast<int32_t>(offset - last);
    rises &= step >= -4 && step < kMaxStep;
    falls &= step <= 0 && step > -kMaxStep;
    uneven |= last_step != 0 && step != last_step;
    last = offset;
    last_step = step;
  }
  return (rises || falls) && uneven;
}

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

class KernelSearch {
 public:
  KernelSearch(const PhysicalMemory& memory, const std::function<bool(const KernelClue&)>& visit)
      : memory_(memory), visit_(visit) {}

  // Reading all of RAM takes seconds, so a glance at each page tells where to look first.
  void run() {
    const std::vector<Range<GuestPhysical>> touched = memory_.touched();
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
    const ByteBuffer samples = memory_.sample_pages(page, kBlockSize / kGuestPageSize, kSampleSize);
    for (ByteReader reader(samples); !reader.at_end(); page = page + kGuestPageSize) {
      glance_at(page, reader.bytes(kSampleSize));
    }
  }

  void glance_at(GuestPhysical page, Bytes sample) {
    if (as_text(sample).starts_with(Vmcoreinfo::kStart)) {
      if (vmcoreinfos_ < kMaxVmcoreinfos && Vmcoreinfo(memory_, page).locates_kallsyms()) {
        ++vmcoreinfos_;
        offer({KernelClue::Kind::Vmcoreinfo, page});
      }
    } else if (looks_like_offsets(ByteReader(sample))) {
      // A page or two may start among symbols of equal size.
      if (page - run_.end > 2 * kGuestPageSize) run_.start = page;
      run_.end = page + kGuestPageSize;
      if (run_.size() < kMinPagesOfOffsets * kGuestPageSize) return;
      if (runs_.empty() || runs_.back().start != run_.start) runs_.emplace_back();
      runs_.back() = run_;
    }
  }

  void scan(Range<GuestPhysical> range) {
    constexpr uint64_t kMargin = align_up(kMaxTokenTableSize + kTokenIndexSize + 8, kGuestPageSize);
    for (GuestPhysical chunk(align_down(range.start.value, kChunkSize));
         chunk < range.end && wants_token_tables(); chunk = chunk + kChunkSize) {
      if (!scanned_.insert(chunk).second) continue;
      buffer_.resize(kChunkSize + kMargin);
      if (!memory_.read(chunk, buffer_)) continue;
      for (const size_t table : KallsymsTokens::find(buffer_)) {
        if (table >= kChunkSize || !wants_token_tables()) break;
        ++token_tables_;
        offer({KernelClue::Kind::TokenTable, chunk + table});
      }
    }
  }

  bool wants_token_tables() const { return !done_ && token_tables_ < kMaxTokenTables; }
  void offer(const KernelClue& clue) { done_ = done_ || !visit_(clue); }

  TouchedMemory memory_;
  const std::function<bool(const KernelClue&)>& visit_;
  bool done_ = false;
  size_t vmcoreinfos_ = 0;
  size_t token_tables_ = 0;
  Range<GuestPhysical> run_;  // of pages that look like offsets
  std::vector<Range<GuestPhysical>> runs_;
  std::set<GuestPhysical> scanned_;
  ByteBuffer buffer_;
};

}  // namespace

void search_for_kernels(const PhysicalMemory& memory,
                        const std::function<bool(const KernelClue&)>& visit) {
  KernelSearch(memory, visit).run();
}

}  // namespace kvmprof::guest
