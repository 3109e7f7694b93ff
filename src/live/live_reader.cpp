#include "kvmprof/live/live_reader.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/read/reader.h"

namespace kvmprof::live {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kLongestRead{80};
// A recorder that had filled the pipe needs a moment to fill it again.
constexpr milliseconds kTimeToRefill{1};

std::unique_ptr<perfdata::RecordSource> open_pipe(record::LiveRecorder& recorder,
                                                  Diagnostics& diagnostics) {
  try {
    return perfdata::open_recording(recorder.path(), diagnostics);
  } catch (const Error&) {
    recorder.stop();  // the recorder knows better why nothing came
    throw;
  }
}

bool wait_for_either(int fd, int other_fd, milliseconds timeout) {
  std::array<pollfd, 2> watched{{{fd, POLLIN, 0}, {other_fd, POLLIN, 0}}};
  return poll(watched.data(), watched.size(), static_cast<int>(timeout.count())) > 0;
}

}  // namespace

LiveReader::LiveReader(record::LiveRecorder& recorder, const resolve::ResolverSettings& settings,
                       milliseconds interval, Diagnostics& diagnostics)
    : recorder_(recorder),
      interval_(interval),
      resolver_(open_pipe(recorder, diagnostics), settings, diagnostics) {}

bool LiveReader::read_into(resolve::SampleSink& sink) {
  const Clock::time_point limit = Clock::now() + kLongestRead;
  bool is_drained = has_ended_;
  while (!is_drained && Clock::now() < limit) {
    const bool was_last = recorder_.has_ended();
    if (resolver_.catch_up(sink)) continue;
    has_ended_ = was_last;
    is_drained = has_ended_ || !wait_for_either(recorder_.fd(), -1, kTimeToRefill);
  }
  recorder_.pass_on_notes();
  return is_drained;
}

void LiveReader::wait(int other_fd) const {
  const auto left = std::chrono::ceil<milliseconds>(interval_end() - Clock::now());
  wait_for_either(recorder_.fd(), other_fd, std::max(left, milliseconds(0)));
}

milliseconds interval_value(std::string_view text) {
  const std::optional<double> seconds = parse_decimal(text);
  if (!seconds || *seconds < 0.1 || *seconds > 3600) {
    fail_usage("expected a number of seconds from 0.1 to 3600, not '{}'", text);
  }
  return milliseconds(std::lround(*seconds * 1000));
}

}  // namespace kvmprof::live
