#pragma once

#include <string_view>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/counting/count_settings.h"

namespace kvmprof::counting {

// Gets the tables, with their amounts.
class CountListener {
 public:
  virtual ~CountListener() = default;
  // Once, when nothing can keep the first run from starting any more.
  virtual void begin(bool on_whole_cpus) = 0;
  // `time` is in nanoseconds from the run's start.
  virtual void take_interval(const analysis::CountTable& table, uint64_t time) = 0;
  virtual void take_total(const analysis::CountTable& table) = 0;
  // A line in answer to --control or to a delay.
  virtual void answer(std::string_view line) = 0;
};

// Counts for all runs. Returns the last one's exit status, which is zero if we ended the command.
int count_events(const CountSettings& settings, CountListener& listener, Diagnostics& diagnostics);

}  // namespace kvmprof::counting
