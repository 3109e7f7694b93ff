#include "probe_event.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/open/event_plan.h"
#include "kvmprof/events/open/perf_event_open.h"
#include "kvmprof/perfdata/format/clock_event.h"

namespace kvmprof::probe::child {
namespace {

constexpr uint64_t kNanosecondsPerSecond = 1'000'000'000;
constexpr uint64_t kUsualKilohertz = 3'000'000;
constexpr size_t kRingSize = size_t{32} << 10;
constexpr size_t kStackCopiesPerRing = 8;

uint64_t cycles_per_second() {
  const std::string top = read_line("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
  return parse_integer(top).value_or(kUsualKilohertz) * 1000;
}

perfdata::Attr signalling_attr(perfdata::Attr attr) {
  // Given a frequency, the kernel starts with tiny periods: a storm of stops.
  if (attr.has(perfdata::AttrFlag::Frequency)) {
    const uint64_t rate =
        perfdata::is_clock_event(attr) ? kNanosecondsPerSecond : cycles_per_second();
    attr.period_or_frequency = std::max<uint64_t>(rate / attr.period_or_frequency, 1);
  }
  for (const perfdata::AttrFlag flag :
       {perfdata::AttrFlag::Frequency, perfdata::AttrFlag::Inherit,
        perfdata::AttrFlag::EnableOnExec, perfdata::AttrFlag::Watermark, perfdata::AttrFlag::Mmap,
        perfdata::AttrFlag::Mmap2, perfdata::AttrFlag::MmapData, perfdata::AttrFlag::BuildId,
        perfdata::AttrFlag::Comm, perfdata::AttrFlag::CommExec, perfdata::AttrFlag::Task,
        perfdata::AttrFlag::Ksymbol, perfdata::AttrFlag::ContextSwitch,
        perfdata::AttrFlag::DeferCallchain, perfdata::AttrFlag::DeferOutput}) {
    attr.set(flag, false);
  }
  attr.set(perfdata::AttrFlag::Disabled);
  attr.wakeup = 0;
  return attr;
}

events::Ring open_with_ring(const perfdata::Attr& attr, int tid) {
  UniqueFd event = events::open_perf_event(attr, {.tid = tid});
  if (!event) fail_errno("cannot open an event on a vCPU");
  const size_t size =
      std::bit_ceil(std::max(kRingSize, kStackCopiesPerRing * attr.sample_stack_user));
  std::optional<events::Ring> ring = events::Ring::of_event(std::move(event), size);
  if (!ring) fail("cannot map the buffer of a vCPU: {}; try a smaller -m", errno_text(errno));
  return std::move(*ring);
}

}  // namespace

SignallingEvent::SignallingEvent(const perfdata::Attr& attr, int tid)
    : attr_(signalling_attr(attr)), ring_(open_with_ring(attr_, tid)) {}

void SignallingEvent::send_signal(int signal, int tid) const {
  // In this order: until a signal is chosen it is SIGIO, which kills.
  const f_owner_ex owner{.type = F_OWNER_TID, .pid = tid};
  if (fcntl(fd(), F_SETSIG, signal) != 0 || fcntl(fd(), F_SETOWN_EX, &owner) != 0 ||
      fcntl(fd(), F_SETFL, O_ASYNC) != 0) {
    if (errno != ESRCH) fail_errno("cannot make an event signal a vCPU");
  }
}

void SignallingEvent::enable() const { ioctl(fd(), PERF_EVENT_IOC_ENABLE, 0); }
void SignallingEvent::disable() const { ioctl(fd(), PERF_EVENT_IOC_DISABLE, 0); }

uint64_t SignallingEvent::now() const { return clock_time(attr_.clock_id); }

std::span<perfdata::Sample> SignallingEvent::collect() {
  ring_.mark();
  ring_.take_marked(records_);
  samples_.clear();
  lost_ = 0;
  ByteReader reader(records_);
  while (const std::optional<perfdata::Record> record = perfdata::take_record(reader)) {
    if (record->type == perfdata::RecordType::Sample) {
      perfdata::decode_sample(*record, attr_, std::endian::native, samples_.emplace_back());
    } else if (record->type == perfdata::RecordType::Lost) {
      lost_ += ByteReader(record->body).at(sizeof(uint64_t)).u64();
    }
  }
  return samples_;
}

uint64_t SignallingEvent::clear() {
  records_.clear();
  return std::exchange(lost_, 0);
}

}  // namespace kvmprof::probe::child
