#include "ring_set.h"

#include <algorithm>
#include <bit>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "kernel_limits.h"

namespace kvmprof {
namespace {

constexpr size_t kSidebandSize = size_t{512} << 10;

// 2 MiB hold half a second of deep stacks at 20,000 Hz. Very large machines get less for each CPU.
size_t default_sample_size(size_t cpus) {
  constexpr size_t kBudget = size_t{256} << 20;
  return std::clamp(std::bit_floor(kBudget / cpus), size_t{512} << 10, size_t{2} << 20);
}

bool add_rings(RingsByCpu& rings, const std::vector<int>& cpus, size_t size, size_t wakeup_bytes,
               const Attr& like) {
  for (const int cpu : cpus) {
    std::optional<Ring> ring = Ring::create(cpu, size, wakeup_bytes, like);
    if (!ring) return false;
    rings.emplace(cpu, std::move(*ring));
  }
  return true;
}

}  // namespace

RingSet create_rings(const std::vector<int>& sampled_cpus, const std::vector<int>& all_cpus,
                     std::optional<size_t> sample_ring_size, const Attr& like, Notes& notes) {
  const size_t wanted = sample_ring_size.value_or(default_sample_size(sampled_cpus.size()));
  size_t size = wanted;
  size_t sideband_size = kSidebandSize;
  while (true) {
    RingSet rings;
    if (add_rings(rings.samples, sampled_cpus, size, size / 4, like) &&
        add_rings(rings.sideband, all_cpus, sideband_size, 1, like)) {
      if (size < wanted) {
        notes.add("using buffers of {} instead of {}: {}", human_size(size), human_size(wanted),
                  explain_locked_memory_limit());
      }
      return rings;
    }
    if (sideband_size > std::max(size / 4, page_size())) {
      sideband_size /= 2;
    } else if (size > page_size()) {
      size /= 2;
    } else {
      fail("cannot lock even the smallest buffers: {}", explain_locked_memory_limit());
    }
  }
}

}  // namespace kvmprof
