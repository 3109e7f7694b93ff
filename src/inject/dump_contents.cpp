#include "dump_contents.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "kvmprof/base/overloaded.h"

namespace kvmprof::inject {
namespace {

using DumpRecord = symbols::JitDumpRecord;

// V8 and LLVM add the size of an ELF header to each row, as an early perf needed. Other runtimes
// do not, and no dump tells. It shows in the rows: none is nearer to its function's start than
// that, and one is exactly there or else beyond the end.
uint64_t shift_of_rows(std::span<const JitImage> images) {
  constexpr uint64_t kElfHeaderSize = 0x40;
  bool has_sign = false;
  for (const JitImage& image : images) {
    for (const DumpRecord::Lines::Row& row : image.lines) {
      if (row.address < kElfHeaderSize) return 0;
      has_sign |= row.address == kElfHeaderSize || row.address > image.load.code.size();
    }
  }
  return has_sign ? kElfHeaderSize : 0;
}

void settle_rows(std::span<JitImage> images) {
  const uint64_t shift = shift_of_rows(images);
  for (JitImage& image : images) {
    for (DumpRecord::Lines::Row& row : image.lines) row.address -= shift;
    std::erase_if(image.lines,
                  [&](const auto& row) { return row.address >= image.load.code.size(); });
    std::ranges::stable_sort(image.lines, {}, &DumpRecord::Lines::Row::address);
  }
}

}  // namespace

DumpContents::DumpContents(Bytes bytes) {
  symbols::JitDumpParser parser;
  std::map<uint64_t, DumpRecord::Lines> lines;  // these two by the address of the code
  std::map<uint64_t, size_t> image_at;
  DumpRecord::Unwinding unwinding;
  while (std::optional<DumpRecord> record = parser.next(bytes)) {
    const auto take_load = [&](const DumpRecord::Load& load) {
      JitImage image{.machine = static_cast<uint16_t>(parser.header()->elf_machine),
                     .load = load,
                     .time = record->time,
                     .unwinding = std::exchange(unwinding, {})};
      if (auto own = lines.extract(load.address)) image.lines = std::move(own.mapped().rows);
      for (DumpRecord::Lines::Row& row : image.lines) row.address -= load.address;
      if (load.code.empty()) return;
      image_at[load.address] = images.size();
      placements.push_back({record->time, images.size(), load.address});
      images.push_back(std::move(image));
    };
    const auto take_move = [&](const DumpRecord::Move& move) {
      const auto moved = image_at.extract(move.from);
      if (!moved) return;
      image_at[move.to] = moved.mapped();
      placements.push_back({record->time, moved.mapped(), move.to, move.from});
    };
    std::visit(Overloaded{take_load, take_move,
                          [&](const DumpRecord::Lines& it) { lines[it.address] = it; },
                          [&](const DumpRecord::Unwinding& it) { unwinding = it; },
                          [](const DumpRecord::Close&) {}},
               record->what);
  }
  header = parser.header().value_or(header);
  is_damaged = parser.is_damaged();
  settle_rows(images);
}

std::vector<bool> DumpContents::find_sole_placements() const {
  std::vector<size_t> order(placements.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return placements[index].address; });
  std::vector<bool> is_sole(placements.size(), true);
  size_t farthest = 0;
  uint64_t end = 0;
  for (const size_t index : order) {
    const Placement& placement = placements[index];
    const AddressRange range =
        range_of(placement.address, images[placement.image].load.code.size());
    if (range.start < end) is_sole[index] = is_sole[farthest] = false;
    if (range.end > end) std::tie(farthest, end) = std::pair(index, range.end);
  }
  return is_sole;
}

}  // namespace kvmprof::inject
