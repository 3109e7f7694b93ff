#include "script/script_clock.h"

#include <array>
#include <ctime>

#include "kvmprof/base/error.h"

namespace kvmprof::output {

ScriptClock::ScriptClock(const ScriptSettings& settings, const perfdata::Metadata& metadata)
    : origin_(settings.time_origin), nanoseconds_(settings.nanoseconds), tie_(metadata.clock_data) {
  if (settings.fields.asks_for(Field::Tod) && !tie_) {
    fail(
        "cannot print the field 'tod': this recording's clock is not tied to the time of day; "
        "record with -k monotonic");
  }
}

// A line that is out of order, or has no time, shows zero.
uint64_t ScriptClock::since_origin(uint64_t time) {
  const uint64_t since = origin_time_ != 0 && time > origin_time_ ? time - origin_time_ : 0;
  if (origin_time_ == 0 || origin_ == TimeOrigin::PreviousLine) origin_time_ = time;
  return since;
}

void ScriptClock::put_time_of_day(uint64_t time, TextBuffer& out) const {
  constexpr uint64_t kNanosecondsPerSecond = 1'000'000'000;
  const uint64_t wall = tie_.value().wall_ns + (time - tie_.value().clock_ns);
  const auto seconds = static_cast<time_t>(wall / kNanosecondsPerSecond);
  const uint64_t fraction = wall % kNanosecondsPerSecond;
  tm local{};
  localtime_r(&seconds, &local);
  std::array<char, 64> date{};
  out.put({date.data(), strftime(date.data(), date.size(), "%F %T.", &local)});
  nanoseconds_ ? out.decimal(fraction, 9, '0') : out.decimal(fraction / 1000, 6, '0');
  out.put(' ');
}

}  // namespace kvmprof::output
