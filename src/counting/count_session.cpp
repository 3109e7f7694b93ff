#include "kvmprof/counting/count_session.h"

#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/descriptor_limit.h"
#include "kvmprof/base/os/stop_request.h"
#include "kvmprof/counting/counting_counters.h"
#include "kvmprof/events/events_counters.h"

#include "count_loop.h"

namespace kvmprof::counting {
namespace {

using CommandTimes = analysis::CountTable::CommandTimes;

constexpr int kEndedBySigterm = 128 + SIGTERM;

// Of all children that have been waited for.
CommandTimes times_of_children() {
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  const auto nanoseconds = [](const timeval& time) {
    return static_cast<uint64_t>(time.tv_sec * 1'000'000 + time.tv_usec) * 1000;
  };
  return {nanoseconds(usage.ru_utime), nanoseconds(usage.ru_stime)};
}

bool lacks_a_counter(const analysis::CountTable& table) {
  return std::ranges::any_of(table.blocks, [](const analysis::CountBlock& block) {
    return std::ranges::any_of(block.rows, [](const analysis::CountRow& row) {
      return row.raw.enabled > 0 && row.raw.running == 0;
    });
  });
}

class CountSession {
 public:
  CountSession(const CountSettings& settings, CountListener& listener, Diagnostics& diagnostics)
      : settings_(settings),
        listener_(listener),
        diagnostics_(diagnostics),
        control_(settings.control ? std::optional<events::ControlChannel>(
                                        std::in_place, *settings.control, diagnostics)
                                  : std::nullopt),
        plan_(plan_counts(settings, diagnostics)) {
    using enum analysis::Aggregation;
    const analysis::Aggregation aggregation = settings.aggregation;
    if (aggregation != Whole && aggregation != Thread && aggregation != Vm && !plan_.on_whole_cpus)
      fail_usage("-A, --per-core and their like need -a or -C, and none of -p and -t");
    raise_descriptor_limit();
    fit_counts_to_machine(plan_, settings, diagnostics);
  }

  int run_all() {
    const bool is_endless = settings_.runs == CountSettings::kForever;
    std::vector<analysis::CountTable> runs;
    while ((is_endless || runs.size() < settings_.runs) && !stop_was_requested()) {
      run_hook("--pre", settings_.before_command);
      if (settings_.syncs) sync();
      if (stop_was_requested()) break;
      runs.push_back(run_once());
      run_hook("--post", settings_.after_command);
      if (is_endless) listener_.take_total(std::exchange(runs, {}).front());
    }
    if (!has_begun_) fail("interrupted before the counting began");
    if (!runs.empty())
      listener_.take_total(runs.size() == 1 ? runs.front() : analysis::mean_of_runs(runs));
    return status_;
  }

 private:
  void run_hook(std::string_view option, const std::string& code) const {
    if (code.empty()) return;
    events::Workload shell({"/bin/sh", "-c", code}, {}, inheritance_);
    shell.start();
    while (!signals_.take_stop_request() && !shell.has_ended()) {
      pollfd arrival{.fd = signals_.fd(), .events = POLLIN, .revents = 0};
      poll(&arrival, 1, -1);
    }
    const int status = shell.end(signals_).value_or(kEndedBySigterm);
    if (status != 0 && !stop_was_requested())
      fail("the command of {} ended with status {}", option, status);
  }

  analysis::CountTable run_once() {
    std::optional<events::Workload> workload;
    if (!settings_.command.empty())
      workload.emplace(settings_.command, std::vector<int>(), inheritance_);
    CounterSet counters(plan_, settings_, workload ? std::optional(workload->pid()) : std::nullopt,
                        diagnostics_);
    CountLoop loop(settings_, plan_, counters, listener_, diagnostics_);
    CommandTimes times = times_of_children();
    loop.start();
    if (workload) workload->start();
    if (!std::exchange(has_begun_, true)) listener_.begin(plan_.on_whole_cpus);
    const bool is_at_limit =
        loop.run(signals_, workload ? &*workload : nullptr, control_ ? &*control_ : nullptr);
    if (workload) {
      const bool is_cut_off = is_at_limit && !workload->has_ended();
      const std::optional<int> status = workload->end(signals_);
      if (!status) diagnostics_.count(events::kCommandLeftRunning, workload->pid());
      status_ = is_cut_off ? 0 : status.value_or(kEndedBySigterm);
      const CommandTimes after = times_of_children();
      times = {after.user - times.user, after.system - times.system};
    }
    analysis::CountTable table = counters.read(workload ? std::optional(times) : std::nullopt);
    loop.finish(table);
    analysis::estimate_amounts(table, settings_.extrapolates);
    if (lacks_a_counter(table) && read_line("/proc/sys/kernel/nmi_watchdog") == "1")
      diagnostics_.count(kWatchdogHoldsACounter);
    return table;
  }

  const CountSettings& settings_;
  CountListener& listener_;
  Diagnostics& diagnostics_;
  std::optional<events::ControlChannel> control_;
  events::Inheritance inheritance_;  // taken before `signals_` changes it
  events::Signals signals_;
  CountPlan plan_;
  bool has_begun_ = false;
  int status_ = 0;
};

}  // namespace

int count_events(const CountSettings& settings, CountListener& listener, Diagnostics& diagnostics) {
  return CountSession(settings, listener, diagnostics).run_all();
}

}  // namespace kvmprof::counting
