#include "kvmprof/events/rings/wall_lead.h"

#include <chrono>
#include <thread>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/events/open/event_plan.h"
#include "kvmprof/events/open/perf_event_open.h"
#include "kvmprof/events/rings/ring.h"

namespace kvmprof::events {

// No system call reads the default clock of events. So this thread naps, and takes the time from
// the record of its waking.
uint64_t measure_wall_lead(const perfdata::Attr& like) {
  perfdata::Attr attr = idle_event_like(like);
  attr.sample_type = PERF_SAMPLE_TIME;
  attr.set(perfdata::AttrFlag::ContextSwitch);
  attr.set(perfdata::AttrFlag::Disabled, false);
  std::optional<Ring> ring = Ring::of_event(open_perf_event(attr), page_size());
  if (!ring) return 0;
  std::this_thread::sleep_for(std::chrono::microseconds(100));
  ring->mark();
  const uint64_t now = clock_time(CLOCK_REALTIME);
  ByteBuffer records;
  ring->take_marked(records);
  if (records.empty()) return 0;
  return now - ByteReader(Bytes(records).last(sizeof(uint64_t))).u64();
}

}  // namespace kvmprof::events
