#include "kvmprof/trace/snapshot_overlap.h"

#include <algorithm>

#include "packet_stream.h"

namespace kvmprof::trace {

std::optional<SnapshotOverlap> find_overlap(Bytes earlier, Bytes later) {
  constexpr size_t kMostPadding = 7;
  const size_t first = as_text(later).find(kSyncPattern);
  if (first == std::string_view::npos) return std::nullopt;
  const Bytes fresh = later.subspan(first);

  // A TSC follows each real PSB, so a wrong one differs at once. A crafted trace runs out of this.
  size_t budget = 4 * earlier.size();
  for (size_t start = as_text(earlier).find(kSyncPattern); start != std::string_view::npos;
       start = as_text(earlier).find(kSyncPattern, start + kSyncPattern.size())) {
    const Bytes tail = earlier.subspan(start);
    const auto same = static_cast<size_t>(std::ranges::mismatch(tail, fresh).in1 - tail.begin());
    const std::string_view rest = as_text(tail.subspan(same));
    if (rest.size() <= kMostPadding && rest.find_first_not_of('\0') == std::string_view::npos)
      return SnapshotOverlap{rest.size(), first + same};
    if (same > budget) break;
    budget -= same;
  }
  return std::nullopt;
}

}  // namespace kvmprof::trace
