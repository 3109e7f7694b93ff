#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/output/script/script_printer.h"

namespace kvmprof::output {

// The fields "time" and "tod".
class ScriptClock {
 public:
  // Fails when "tod" is asked for, and the recording's clock is not tied to the time of day.
  ScriptClock(const ScriptSettings& settings, const perfdata::Metadata& metadata);

  void put_time(uint64_t time, TextBuffer& out) {
    analysis::print_time(origin_ == TimeOrigin::Clock ? time : since_origin(time), nanoseconds_,
                         out, 5);
    out.put(": ");
  }
  void put_time_of_day(uint64_t time, TextBuffer& out) const;

 private:
  uint64_t since_origin(uint64_t time);

  TimeOrigin origin_;
  bool nanoseconds_;
  std::optional<perfdata::ClockData> tie_;
  uint64_t origin_time_ = 0;  // zero until a line has had a time
};

}  // namespace kvmprof::output
