#pragma once

#include "kvmprof/base/os/clock_time.h"

#include "guests/guest_synthesizer.h"
#include "steal/vm_counter_reader.h"

namespace kvmprof::record {

// Writes the counters of the recorded VMs: at the start, at the end, and now and then between.
class VmCounterPoller : public RecordObserver {
 public:
  struct Pace {
    uint64_t shortest_pause_ns = 0;
    // Among many VMs the polls are further apart, so that they take this part of a CPU.
    uint64_t time_per_poll_time = 0;
  };
  static constexpr Pace kBesideExits{0, 100};
  static constexpr Pace kAllTheTime{1'000'000'000, 500};

  VmCounterPoller(clockid_t clock, Pace pace, RecordSink& sink, const GuestSynthesizer& guests)
      : clock_(clock), pace_(pace), sink_(sink), guests_(guests) {}

  bool on_sample(size_t /*event*/, const perfdata::Sample& /*sample*/) override {
    is_sampling_ = true;
    return true;
  }

  void on_moment(Moment moment) override {
    is_sampling_ |= moment != Moment::Flush;
    if (is_sampling_ && (moment != Moment::Flush || clock_time(clock_) >= next_poll_)) poll();
  }

  void poll() {
    const uint64_t cpu_time = clock_time(CLOCK_THREAD_CPUTIME_ID);
    for (const perfdata::VmDescription* vm : guests_.described_vms()) {
      // Dated before the reading, so that it counts all throttling that had ended by its time.
      const uint64_t now = clock_time(clock_);
      if (const auto counters = reader_.read(*vm)) sink_.write_extension(*counters, now);
    }
    const uint64_t cost = clock_time(CLOCK_THREAD_CPUTIME_ID) - cpu_time;
    next_poll_ =
        clock_time(clock_) + std::max(cost * pace_.time_per_poll_time, pace_.shortest_pause_ns);
  }

 private:
  clockid_t clock_;
  Pace pace_;
  RecordSink& sink_;
  const GuestSynthesizer& guests_;
  VmCounterReader reader_;
  uint64_t next_poll_ = 0;
  bool is_sampling_ = false;
};

}  // namespace kvmprof::record
