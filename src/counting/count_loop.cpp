#include "count_loop.h"

#include <poll.h>

#include <algorithm>
#include <array>

#include "kvmprof/base/text.h"
#include "kvmprof/events/events_counters.h"

namespace kvmprof::counting {
namespace {

// For what no descriptor tells of: the end of threads, VMs, and a new writer of commands.
constexpr std::chrono::milliseconds kLookInterval{100};
constexpr std::chrono::hours kLongestSleep{1};

}  // namespace

void CountLoop::start() {
  start_ = Clock::now();
  if (settings_.delay.count() == 0) {
    counters_.start();
  } else {
    switch_events({.kind = events::ControlCommand::Kind::Disable});
  }
  if (settings_.delay.count() > 0) {
    delay_end_ = start_ + settings_.delay;
  } else {
    start_timers();
  }
}

void CountLoop::start_timers() {
  start_ = Clock::now();
  if (settings_.interval) interval_end_ = start_ + *settings_.interval;
  if (settings_.timeout) timeout_ = start_ + *settings_.timeout;
}

bool CountLoop::run(const events::Signals& signals, events::Workload* workload,
                    events::ControlChannel* control) {
  bool is_at_limit = false;
  while (!is_at_limit && !signals.take_stop_request()) {
    if (workload != nullptr ? workload->has_ended() : counters_.targets_have_ended()) break;
    counters_.follow_vms();
    is_at_limit = see_to_timers() || (control != nullptr && obey(*control));
    if (!is_at_limit) wait(signals, control);
  }
  counters_.switch_events("", false);
  return is_at_limit;
}

// True when the run is over.
bool CountLoop::see_to_timers() {
  const Clock::time_point now = Clock::now();
  if (now >= delay_end_) {
    delay_end_ = Clock::time_point::max();
    switch_events({.kind = events::ControlCommand::Kind::Enable});
    start_timers();
  }
  if (now >= interval_end_) {
    end_interval(counters_.read());
    interval_end_ += *settings_.interval * (1 + (now - interval_end_) / *settings_.interval);
  }
  return now >= timeout_ || intervals_ == settings_.interval_count;
}

// True for "stop".
bool CountLoop::obey(events::ControlChannel& control) {
  using enum events::ControlCommand::Kind;
  for (const events::ControlCommand& command : control.receive()) {
    if (command.kind == Enable || command.kind == Disable) switch_events(command);
    if (command.kind == ListEvents) {
      for (const analysis::CountRow& row : plan_.rows) listener_.answer(printable(row.name));
    }
    control.acknowledge();
    if (command.kind == Stop) return true;
  }
  return false;
}

void CountLoop::switch_events(const events::ControlCommand& command) {
  const bool on = command.kind == events::ControlCommand::Kind::Enable;
  if (!counters_.switch_events(command.argument, on))
    return diagnostics_.count(events::kUnknownControlEvent, command.argument);
  listener_.answer(command.confirmation());
}

void CountLoop::finish(const analysis::CountTable& total) {
  if (settings_.interval && intervals_ != settings_.interval_count) end_interval(total);
}

void CountLoop::end_interval(const analysis::CountTable& total) {
  const std::chrono::nanoseconds time = Clock::now() - start_;
  analysis::CountTable gains = analysis::counts_since(total, before_interval_);
  analysis::estimate_amounts(gains, settings_.extrapolates);
  listener_.take_interval(gains, static_cast<uint64_t>(time.count()));
  before_interval_ = total;
  ++intervals_;
}

// Waking up without need would show in the counts of whole CPUs.
void CountLoop::wait(const events::Signals& signals, const events::ControlChannel* control) const {
  const bool must_look = control != nullptr || !settings_.targets.vms.empty() ||
                         (settings_.command.empty() && !plan_.on_whole_cpus);
  const Clock::time_point now = Clock::now();
  const Clock::time_point latest = must_look ? now + kLookInterval : now + kLongestSleep;
  const std::chrono::nanoseconds left =
      std::max(std::min({latest, delay_end_, interval_end_, timeout_}), now) - now;
  const timespec time{left.count() / 1'000'000'000, left.count() % 1'000'000'000};
  std::array<pollfd, 2> ready{
      {{signals.fd(), POLLIN, 0}, {control != nullptr ? control->fd() : -1, POLLIN, 0}}};
  ppoll(ready.data(), ready.size(), &time, nullptr);
}

}  // namespace kvmprof::counting
