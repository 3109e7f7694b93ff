#pragma once

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

#include "guests/guest_synthesizer.h"

namespace kvmprof::record {

// For a recording of exits, writes what a reader needs to tell what each vCPU did between its
// events: heartbeats while all events are on, and the times at which a ring was full.
class VcpuTimelineObserver : public RecordObserver {
 public:
  struct Settings {
    clockid_t clock = CLOCK_MONOTONIC;
    size_t entries = 0;  // the event with the role VcpuEntry
    size_t wakeups = 0;
    // The field of a wakeup that names the thread. Given that, only the wakeups of vCPUs are kept.
    std::optional<perfdata::TracepointField> woken;
    // Unless all that a vCPU does is recorded, its silence says nothing.
    bool sees_whole_vcpus = false;
    // A part of the recording must tell by itself of a vCPU that halts throughout.
    bool may_be_cut = false;
  };

  VcpuTimelineObserver(Settings settings, RecordSink& sink, GuestSynthesizer& guests)
      : settings_(settings), sink_(sink), guests_(guests) {}

  bool on_sample(size_t event, const perfdata::Sample& sample) override {
    if (event == settings_.entries) guests_.observe_vcpu(sample);
    if (event != settings_.wakeups || !settings_.woken) return true;
    return guests_.has_run_a_vcpu(
        static_cast<int32_t>(settings_.woken->read(sample.raw).value_or(0)));
  }

  void on_overflow(int cpu, uint64_t since, uint64_t until) override {
    sink_.write_extension(perfdata::FullRing{.cpu = cpu, .until = until}, since);
  }

  void on_moment(Moment moment) override {
    if (moment == Moment::Flush && !has_heartbeat_) return;
    const uint64_t now = clock_time(settings_.clock);
    perfdata::Heartbeat beat;
    if (settings_.sees_whole_vcpus && now >= next_list_) {
      beat.halted = guests_.halted_vcpus();
      next_list_ = settings_.may_be_cut ? now + kListIntervalNs : UINT64_MAX;
    }
    has_heartbeat_ = true;
    sink_.write_extension(beat, now);
  }

 private:
  // With the time between two flushes, about a second.
  static constexpr uint64_t kListIntervalNs = 700'000'000;

  Settings settings_;
  RecordSink& sink_;
  GuestSynthesizer& guests_;
  bool has_heartbeat_ = false;
  uint64_t next_list_ = 0;
};

}  // namespace kvmprof::record
