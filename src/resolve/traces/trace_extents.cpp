#include "traces/trace_extents.h"

#include <map>
#include <set>
#include <tuple>

#include "kvmprof/base/error.h"
#include "kvmprof/trace/snapshot_overlap.h"

namespace kvmprof::resolve {
namespace {

using perfdata::AuxPiece;
using Extents = std::deque<TraceExtent>;

// Each has a decoder of its own.
constexpr size_t kMostTraces = 1 << 15;

AuxPiece without_start(AuxPiece piece, uint64_t size) {
  piece.size -= size;
  piece.offset += size;
  piece.position += size;
  return piece;
}

Extents join_snapshots(const std::vector<AuxPiece>& pieces, const perfdata::AuxTraces& traces) {
  Extents extents;
  ByteBuffer earlier;
  for (const AuxPiece& piece : pieces) {
    ByteBuffer later = traces.read(piece.position, piece.size);
    if (const auto overlap = trace::find_overlap(earlier, later)) {
      // The earlier snapshot may have had nothing new, and its padding be that of the one before.
      for (uint64_t left = overlap->padding; left > 0 && !extents.empty();) {
        uint64_t& size = extents.back().piece.size;
        const uint64_t cut = std::min(size, left);
        size -= cut;
        left -= cut;
        if (left > 0) extents.pop_back();
      }
      extents.push_back({without_start(piece, overlap->repeated)});
    } else {
      extents.push_back({piece});
      if (extents.size() > 1) extents.back().gap_before = trace::Gap::BetweenSnapshots;
    }
    earlier = std::move(later);
  }
  return extents;
}

// `breaks` are the offsets at which the buffer was full. The bytes go on there without a sign.
Extents join_stream(const std::vector<AuxPiece>& pieces, std::set<uint64_t> breaks) {
  constexpr uint64_t kAlignment = 8;
  Extents extents;
  for (size_t index = 0; index < pieces.size(); ++index) {
    TraceExtent extent{pieces[index]};
    AuxPiece& piece = extent.piece;
    if (index + 1 < pieces.size()) {
      const uint64_t distance = pieces[index + 1].offset - piece.offset;
      if (align_up(distance, kAlignment) == piece.size) piece.size = distance;
    }
    if (!extents.empty()) {
      const uint64_t end = extents.back().piece.offset + extents.back().piece.size;
      if (piece.offset > end) extent.gap_before = trace::Gap::Lost;
      if (breaks.erase(end) > 0) extent.gap_before = trace::Gap::FullBuffer;
    }
    for (auto at = breaks.upper_bound(piece.offset);
         at != breaks.end() && *at - piece.offset < piece.size; at = breaks.erase(at)) {
      extents.push_back(extent);
      extents.back().piece.size = *at - piece.offset;
      extent = {without_start(piece, *at - piece.offset), trace::Gap::FullBuffer};
    }
    extents.push_back(extent);
  }
  return extents;
}

}  // namespace

std::vector<Extents> lay_out_traces(const TracePlan& plan) {
  std::map<std::tuple<uint32_t, int32_t, int32_t>, std::vector<AuxPiece>> buffers;
  for (const AuxPiece& piece : plan.traces.pieces)
    buffers[{piece.buffer, piece.cpu, piece.cpu < 0 ? piece.tid : 0}].push_back(piece);
  if (buffers.size() > kMostTraces)
    fail("the recording has {} traces, and at most {} are decoded", buffers.size(), kMostTraces);

  std::map<int32_t, std::set<uint64_t>> breaks_of_cpu;
  std::map<int32_t, std::set<uint64_t>> breaks_of_thread;
  for (const perfdata::AuxNotice& notice : plan.traces.notices) {
    if (!notice.is_full) continue;
    breaks_of_cpu[notice.id.cpu].insert(notice.offset);
    breaks_of_thread[notice.id.tid].insert(notice.offset);
  }

  std::vector<Extents> traces;
  for (const auto& [key, pieces] : buffers) {
    const AuxPiece& first = pieces.front();
    auto& breaks = first.cpu < 0 ? breaks_of_thread[first.tid] : breaks_of_cpu[first.cpu];
    traces.push_back(plan.has_snapshots ? join_snapshots(pieces, plan.traces)
                                        : join_stream(pieces, std::exchange(breaks, {})));
  }
  return traces;
}

}  // namespace kvmprof::resolve
