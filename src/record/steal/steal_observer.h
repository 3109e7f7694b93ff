#pragma once

#include "kvmprof/base/os/clock_time.h"

#include "guests/guest_synthesizer.h"
#include "steal/taker_names.h"
#include "steal/vcpu_queues.h"

namespace kvmprof::record {

// Writes who had the CPU for which a recorded vCPU waited, and when a probe held one. The switches
// and migrations of the whole host, from which it learns that, stay out of the file.
class StealObserver : public RecordObserver {
 public:
  StealObserver(const SchedulerEvents& events, clockid_t clock, bool holds_vcpus, RecordSink& sink,
                const GuestSynthesizer& guests)
      : events_(events),
        clock_(clock),
        queues_(
            {.is_vcpu = std::bind_front(&GuestSynthesizer::has_run_a_vcpu, &guests),
             .on_taken =
                 [this, &sink](int32_t tid, int32_t cpu, const HostThread& taker, uint64_t time) {
                   perfdata::CpuTaken taken = names_.of(taker);
                   taken.vcpu_tid = tid;
                   taken.cpu = cpu;
                   sink.write_extension(taken, time);
                 },
             .on_traced =
                 [holds_vcpus, &sink](int32_t tid, uint64_t time) {
                   if (holds_vcpus) sink.write_extension(perfdata::VcpuHeld{tid}, time);
                 }}) {}

  bool on_sample(size_t event, const perfdata::Sample& sample) override {
    const std::optional<SchedulerStep> step = events_.decode(event, sample);
    if (step) queues_.add(*step);
    return !step || step->kind == SchedulerStep::Kind::Wakeup;
  }

  void on_overflow(int cpu, uint64_t since, uint64_t until) override {
    for (const uint64_t time : {since, until}) queues_.add({.time = time, .cpu = cpu});
  }

  // What is written is one pass late, which a reader's sorting by rounds allows for.
  void on_collected() override {
    queues_.advance_to(has_ended_ ? UINT64_MAX : last_pass_);
    last_pass_ = clock_time(clock_);
  }

  void on_moment(Moment moment) override { has_ended_ |= moment == Moment::SamplingEnds; }

 private:
  SchedulerEvents events_;
  clockid_t clock_;
  TakerNames names_;
  VcpuQueues queues_;
  uint64_t last_pass_ = 0;
  bool has_ended_ = false;
};

}  // namespace kvmprof::record
