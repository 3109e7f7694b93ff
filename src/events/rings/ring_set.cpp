#include "kvmprof/events/rings/ring_set.h"

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/events/events_counters.h"
#include "kvmprof/events/open/kernel_limits.h"

namespace kvmprof::events {
namespace {

constexpr size_t kSidebandSize = size_t{512} << 10;
constexpr size_t kSizeBesideATrace = size_t{128} << 10;
constexpr size_t kLargestWakeup = size_t{512} << 10;

// 2 MiB hold half a second of deep stacks at 20,000 Hz, and a thousand stack copies last a quarter
// of a second at 4000 Hz. Very large machines get less for each CPU.
size_t default_sample_size(size_t cpus, size_t stack_copy) {
  constexpr size_t kCopies = 1000;
  const size_t budget = size_t{stack_copy > 0 ? 512U : 256U} << 20;
  const size_t ample = std::max(size_t{2} << 20, std::bit_ceil(kCopies * stack_copy));
  return std::clamp(std::bit_floor(budget / cpus), size_t{512} << 10, ample);
}

bool add_rings(RingsByCpu& rings, const std::vector<int>& cpus, size_t size, size_t wakeup_bytes,
               const perfdata::Attr& like) {
  for (const int cpu : cpus) {
    std::optional<Ring> ring = Ring::create(cpu, size, wakeup_bytes, like);
    if (!ring) return false;
    rings.emplace(cpu, std::move(*ring));
  }
  return true;
}

}  // namespace

size_t default_locked_bytes_per_cpu(size_t cpus) {
  return default_sample_size(cpus, 0) + kSidebandSize + (2 * page_size());
}

RingSet create_rings(const Targets& targets, const EventPlan& plan,
                     std::optional<size_t> sample_ring_size, Diagnostics& diagnostics) {
  const perfdata::Attr& like = plan.events.front().attr;
  const size_t cpus = targets.cpus.size();
  // What is locked here would be missing for the trace, whose buffers come later.
  const bool is_frugal = plan.aux && plan.aux->is_frugal;
  if (is_frugal && !sample_ring_size) sample_ring_size = kSizeBesideATrace;
  const size_t wanted =
      sample_ring_size.value_or(default_sample_size(cpus, plan.largest_stack_copy()));
  const size_t worth_a_note = sample_ring_size.value_or(default_sample_size(cpus, 0));
  size_t size = wanted;
  size_t sideband_size = is_frugal ? kSizeBesideATrace : kSidebandSize;
  while (true) {
    RingSet rings;
    if (add_rings(rings.samples, targets.cpus, size, std::min(size / 4, kLargestWakeup), like) &&
        add_rings(rings.sideband, targets.online_cpus, sideband_size, 1, like)) {
      if (size < worth_a_note) {
        diagnostics.count(kRingsShrunk, size, wanted, explain_locked_memory_limit());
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

}  // namespace kvmprof::events
