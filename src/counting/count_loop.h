#pragma once

#include <chrono>

#include "kvmprof/counting/count_session.h"
#include "kvmprof/events/open/workload.h"

#include "counter_set.h"

namespace kvmprof::counting {

// Waits for the end of one run, and meanwhile sees to its delay, its intervals and --control.
class CountLoop {
 public:
  CountLoop(const CountSettings& settings, const CountPlan& plan, CounterSet& counters,
            CountListener& listener, Diagnostics& diagnostics)
      : settings_(settings),
        plan_(plan),
        counters_(counters),
        listener_(listener),
        diagnostics_(diagnostics) {}

  // Call this just before the command starts.
  void start();
  // Returns with the counters switched off, and says whether one of the options' limits ended it.
  bool run(const events::Signals& signals, events::Workload* workload,
           events::ControlChannel* control);
  // Hands on the interval that the end has cut short, if there is one.
  void finish(const analysis::CountTable& total);

 private:
  using Clock = std::chrono::steady_clock;

  void start_timers();
  bool see_to_timers();
  bool obey(events::ControlChannel& control);
  void switch_events(const events::ControlCommand& command);
  void end_interval(const analysis::CountTable& total);
  void wait(const events::Signals& signals, const events::ControlChannel* control) const;

  const CountSettings& settings_;
  const CountPlan& plan_;
  CounterSet& counters_;
  CountListener& listener_;
  Diagnostics& diagnostics_;
  Clock::time_point start_;
  Clock::time_point delay_end_ = Clock::time_point::max();
  Clock::time_point interval_end_ = Clock::time_point::max();
  Clock::time_point timeout_ = Clock::time_point::max();
  size_t intervals_ = 0;
  analysis::CountTable before_interval_;
};

}  // namespace kvmprof::counting
