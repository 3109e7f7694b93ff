#include "jit/clock_bridge.h"

#include <sys/mman.h>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/events/open/perf_event_open.h"

namespace kvmprof::record {
namespace {

// No process can read perf's own clock. But an event that watches mappings reports that of its own
// ring, with the time.
std::optional<ClockBridge> bridge_to_perf_clock() {
  using enum perfdata::AttrFlag;
  perfdata::Attr attr{
      .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .sample_type = PERF_SAMPLE_TIME};
  for (const auto flag : {ExcludeKernel, ExcludeHypervisor, MmapData, SampleIdAll}) attr.set(flag);
  const UniqueFd event = events::open_perf_event(attr);
  if (!event) return std::nullopt;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  ClockBridge bridge{.monotonic = clock_time(CLOCK_MONOTONIC), .wall = clock_time(CLOCK_REALTIME)};
  const MemoryMap ring(event.get(), 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED);
  const uint64_t took = clock_time(CLOCK_MONOTONIC) - bridge.monotonic;
  if (!ring || took > ClockBridge::kErrorNs / 2) return std::nullopt;
  const ByteReader record(Bytes(ring.bytes()).subspan(page));
  ByteReader time =
      record.at(record.at(offsetof(perf_event_header, size)).u16() - sizeof(uint64_t));
  bridge.recording = time.u64();
  return time.ok() ? std::optional(bridge) : std::nullopt;
}

}  // namespace

std::optional<ClockBridge> ClockBridge::measure(const perfdata::Attr& recorded) {
  constexpr int kAttempts = 8;  // one fails when this thread is interrupted
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (!recorded.has(perfdata::AttrFlag::UseClockId)) {
      if (const auto bridge = bridge_to_perf_clock()) return bridge;
      continue;
    }
    const ClockBridge bridge{.recording = clock_time(recorded.clock_id),
                             .monotonic = clock_time(CLOCK_MONOTONIC),
                             .wall = clock_time(CLOCK_REALTIME)};
    if (clock_time(recorded.clock_id) - bridge.recording <= kErrorNs / 2) return bridge;
  }
  return std::nullopt;
}

}  // namespace kvmprof::record
