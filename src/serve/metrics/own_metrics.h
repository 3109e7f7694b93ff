#pragma once

#include <map>
#include <string_view>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/record/recorder_status.h"

#include "metrics/exposition.h"

namespace kvmprof::serve {

// Of the requests that the HTTP process admitted. A client cannot add a key of its choice.
struct RequestCounts {
  std::map<std::string_view, uint64_t> by_route;
  std::map<unsigned, uint64_t> answers_by_status;
  uint64_t abandoned = 0;
};

// What the main thread knows.
struct OwnFigures {
  record::RecorderStatus recorder;
  RequestCounts requests;
  int front_pid = 0;
  size_t vms = 0;
  uint64_t samples = 0;
  uint64_t samples_without_name = 0;
  uint64_t history_bytes = 0;
  uint64_t history_span = 0;
};

// The series of kvmprof itself.
class OwnMetrics {
 public:
  void add(const OwnFigures& figures, Exposition& out);

 private:
  void add_cpu_times(const OwnFigures& figures, Exposition& out);

  uint64_t wall_start_ = clock_time(CLOCK_REALTIME);
  uint64_t probes_time_ = 0;
  int front_pid_ = 0;
  uint64_t front_time_ = 0;
  uint64_t ended_fronts_time_ = 0;
};

}  // namespace kvmprof::serve
