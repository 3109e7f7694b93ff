#include "kvmprof/record/recorder.h"

#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/descriptor_limit.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/open/workload.h"

#include "record_pipeline.h"
#include "rotate/switch_trigger.h"

namespace kvmprof::record {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kFlushInterval{200};
// After a process record has woken us, the next ones gather for this long.
constexpr milliseconds kSidebandPause{2};
constexpr std::chrono::seconds kLongestWaitForGuests{30};

enum class Ending : uint8_t { Command, Targets, Signal };

// Sleeps until there is something to do, and does it.
class RecordLoop {
 public:
  RecordLoop(events::EventSet& events, RecordPipeline& recording, const events::Signals& signals,
             SwitchTrigger& trigger, events::Workload* workload)
      : events_(events),
        recording_(recording),
        signals_(signals),
        trigger_(trigger),
        workload_(workload) {}

  // Samples that come before a guest's kernel is known have no names and no stacks.
  void wait_for_guests(Diagnostics& diagnostics) {
    const Clock::time_point limit = Clock::now() + kLongestWaitForGuests;
    while (!recording_.vms().unanswered().empty() && !events_.threads_have_ended()) {
      if (signals_.take_stop_request()) fail("interrupted while searching the guests' memory");
      if (Clock::now() >= limit) {
        diagnostics.add("starting while the memory of {} is still being searched",
                        join(recording_.vms().unanswered(), ", "));
        return;
      }
      wait();
      trigger_.take_request();  // there is nothing to cut off yet
      recording_.collect();
      flush_if_due();
    }
  }

  void start_sampling() {
    events_.start_sampling();
    recording_.vms().start_sampling();
    recording_.write_heartbeat();
  }

  Ending run(milliseconds delay, bool ends_with_targets) {
    if (delay.count() > 0) sampling_start_ = Clock::now() + delay;
    trigger_.start_clock();
    while (true) {
      if (signals_.take_stop_request()) return Ending::Signal;
      if (workload_ && workload_->has_ended()) return Ending::Command;
      if (events_.threads_have_ended() && ends_with_targets) return Ending::Targets;
      wait();
      recording_.collect();
      do_what_is_due();
    }
  }

 private:
  void wait() {
    const Clock::time_point now = Clock::now();
    // A watcher's report will wake us soon enough, and each wake-up may take a vCPU's place.
    const milliseconds slack = recording_.vms().empty() ? milliseconds(0) : kFlushInterval;
    Clock::time_point deadline =
        std::min({next_flush_ + slack, sampling_start_, trigger_.deadline()});
    watched_.clear();
    if (now < sideband_resumes_) {
      deadline = std::min(deadline, sideband_resumes_);
    } else {
      for (const auto& [cpu, ring] : events_.rings().sideband) watch(ring.fd(), POLLIN);
    }
    const size_t sideband_count = watched_.size();
    for (const auto& [cpu, ring] : events_.rings().samples) watch(ring.fd(), POLLIN);
    watch(signals_.fd(), POLLIN);
    watch(trigger_.fd(), POLLIN);
    watch(events_.next_to_end(), 0);
    recording_.vms().list_descriptors([this](int fd) { watch(fd, POLLIN); });

    const milliseconds timeout = std::chrono::ceil<milliseconds>(std::max(deadline, now) - now);
    poll(watched_.data(), watched_.size(), static_cast<int>(timeout.count()));
    if (std::ranges::any_of(std::span(watched_).first(sideband_count), &pollfd::revents)) {
      sideband_resumes_ = Clock::now() + kSidebandPause;
    }
  }

  void watch(int fd, short events) {
    watched_.push_back({.fd = fd, .events = events, .revents = 0});
  }

  void do_what_is_due() {
    if (Clock::now() >= sampling_start_) {
      start_sampling();
      sampling_start_ = Clock::time_point::max();
    }
    recording_.follow_vms();
    recording_.go_on_saving();
    recording_.switch_if_due();
    if (trigger_.take_request()) recording_.ask_for_switch();
    flush_if_due();
  }

  void flush_if_due() {
    const Clock::time_point now = Clock::now();
    if (now < next_flush_) return;
    recording_.flush();
    next_flush_ = now + kFlushInterval;
  }

  events::EventSet& events_;
  RecordPipeline& recording_;
  const events::Signals& signals_;
  SwitchTrigger& trigger_;
  events::Workload* workload_;
  std::vector<pollfd> watched_;
  Clock::time_point next_flush_ = Clock::now() + kFlushInterval;
  Clock::time_point sampling_start_ = Clock::time_point::max();
  Clock::time_point sideband_resumes_;
};

// Probes and heartbeats need the time, and no process can read perf's own clock. A tracer follows a
// thread to every CPU, so its samples must say which one it was.
void prepare_for_dating(events::RecordSettings& settings) {
  settings.sampling.clock = settings.sampling.clock.value_or(CLOCK_MONOTONIC);
  settings.sampling.with_cpu |= !settings.targets.cpus.empty();
}

// A fair share of an overloaded machine is too little to keep up with the rings. A priority that
// the user chose stands, and no child inherits ours.
void get_ahead_of_the_load() {
  constexpr int kNiceness = -10;
  if (sched_getscheduler(0) != SCHED_OTHER || getpriority(PRIO_PROCESS, 0) != 0) return;
  const sched_param none{};
  if (setpriority(PRIO_PROCESS, 0, kNiceness) == 0) {
    sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &none);
  }
}

}  // namespace

RecordSummary record(events::RecordSettings settings, Diagnostics& diagnostics) {
  const bool has_vms = !settings.targets.vms.empty();
  if (has_vms || settings.follows_vcpus) prepare_for_dating(settings);
  std::vector<ksyms::GuestKernel> guest_kernels =
      ksyms::read_guest_kernels(settings.guest_files, diagnostics);
  std::optional<events::Workload> workload;
  if (!settings.command.empty()) {
    workload.emplace(settings.command, settings.output == OutputFile::kStandardOutput);
  }
  raise_descriptor_limit();
  // Opening a FIFO waits for its reader, and Ctrl-C must still work then.
  OutputFile output(settings.output);
  if (isatty(output.fd()) != 0) {
    fail("{} is a terminal; redirect it, or name a file with -o", output.name());
  }
  const events::Signals signals;
  SwitchTrigger trigger(settings.switching);

  events::Targets targets = events::find_targets(
      settings.targets, workload ? std::optional(workload->pid()) : std::nullopt, diagnostics);
  events::EventSet events(events::plan_events(settings, targets, diagnostics), targets,
                          settings.sampling.ring_size, diagnostics);
  RecordPipeline recording(settings, std::move(guest_kernels), targets, events, output,
                           diagnostics);
  RecordLoop loop(events, recording, signals, trigger, workload ? &*workload : nullptr);

  if (targets.kind == events::Targets::Kind::Cpus) get_ahead_of_the_load();
  // The events of a command switch themselves on when it is loaded.
  const bool is_command = targets.kind == events::Targets::Kind::Command;
  if (!is_command) events.start_tracking();
  recording.describe_what_runs();
  loop.wait_for_guests(diagnostics);
  if (signals.take_stop_request()) fail("interrupted before the recording began");
  if (!is_command && settings.sampling.delay.count() == 0) loop.start_sampling();
  if (workload) workload->start();
  output.keep_previous();
  output.commit();

  Ending ending{};
  RecordSummary summary;
  try {
    // A VM that has stopped may come back while the command runs.
    ending = loop.run(settings.sampling.delay, !has_vms || !workload);
    recording.write_heartbeat();
    events.stop();
    summary = recording.finish();
  } catch (const Error&) {
    events.stop();
    recording.abandon();
    throw;
  }
  if (workload) {
    // A command that outlasts the targets only set a limit, and it is we who end it.
    const int status = workload->end(signals);
    summary.exit_status = ending == Ending::Targets ? 0 : status;
  }
  recording.fail_if_cache_was_full();
  return summary;
}

}  // namespace kvmprof::record
