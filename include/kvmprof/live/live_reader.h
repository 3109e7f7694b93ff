#pragma once

#include <chrono>
#include <string_view>

#include "kvmprof/record/live_recorder.h"
#include "kvmprof/resolve/sample_resolver.h"

namespace kvmprof::live {

// A resolver on a running recorder, and the clock that says when to show what it has read.
class LiveReader {
 public:
  using Clock = std::chrono::steady_clock;

  // Throws what kept the recorder from starting.
  LiveReader(record::LiveRecorder& recorder, const resolve::ResolverSettings& settings,
             std::chrono::milliseconds interval, Diagnostics& diagnostics);

  // Reads until the pipe stays empty, but not for so long that a key would seem ignored. False if
  // it stopped for that reason.
  bool read_into(resolve::SampleSink& sink);
  // Until there is something to read or to show, or `other_fd` is readable.
  void wait(int other_fd) const;
  // The recorder has stopped, and all that it wrote has been read.
  bool has_ended() const { return has_ended_; }

  void start_interval() { interval_start_ = Clock::now(); }
  Clock::time_point interval_start() const { return interval_start_; }
  Clock::time_point interval_end() const { return interval_start_ + interval_; }
  bool is_due() const { return Clock::now() >= interval_end(); }

  resolve::SampleResolver& resolver() { return resolver_; }

 private:
  record::LiveRecorder& recorder_;
  std::chrono::milliseconds interval_;
  resolve::SampleResolver resolver_;
  Clock::time_point interval_start_ = Clock::now();
  bool has_ended_ = false;
};

// For an option's handler: a number of seconds.
std::chrono::milliseconds interval_value(std::string_view text);

}  // namespace kvmprof::live
