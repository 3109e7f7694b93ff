#include "guests/vcpu_timeline_observer.h"

#include "kvmprof/base/os/clock_time.h"

namespace kvmprof::record {

bool VcpuTimelineObserver::on_sample(size_t event, const perfdata::Sample& sample) {
  if (event == settings_.entries) guests_.observe_vcpu(sample);
  if (event != settings_.wakeups || !settings_.woken) return true;
  return guests_.has_run_a_vcpu(static_cast<int32_t>(settings_.woken->read(sample.raw).value_or(0)));
}

void VcpuTimelineObserver::on_overflow(int cpu, uint64_t since, uint64_t until) {
  sink_.write_extension(perfdata::FullRing{.cpu = cpu, .until = until}, since);
}

void VcpuTimelineObserver::on_moment(Moment moment) {
  if (moment == Moment::Flush && !has_heartbeat_) return;
  const uint64_t now = clock_time(settings_.clock);
  perfdata::Heartbeat beat;
  if (!has_heartbeat_ && settings_.sees_whole_vcpus) beat.halted = guests_.halted_vcpus();
  has_heartbeat_ = true;
  sink_.write_extension(beat, now);
}

}  // namespace kvmprof::record
