#include "kvmprof/record/recorder.h"

#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kvmprof/base/os/descriptor_limit.h"
#include "kvmprof/events/events_counters.h"
#include "kvmprof/events/open/workload.h"
#include "kvmprof/record/record_counters.h"

#include "destinations/kcore_folder.h"
#include "record_pipeline.h"
#include "remote_control.h"
#include "traces/address_filters.h"

namespace kvmprof::record {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kFlushInterval{200};
constexpr milliseconds kSwitchEventInterval{10};
constexpr std::chrono::seconds kLongestWaitForGuests{30};
constexpr int kEndedBySigterm = 128 + SIGTERM;

// Says when SIGUSR2 or the time asks for a new file. Without --switch-output, never.
class SwitchTrigger {
 public:
  // Blocks the signal for good, so start the command first.
  explicit SwitchTrigger(const std::optional<SwitchSettings>& settings) {
    if (!settings) return;
    interval_ = settings->interval;
    signal_.emplace(SIGUSR2);
  }

  void start_clock() {
    if (interval_) deadline_ = Clock::now() + *interval_;
  }
  int fd() const { return signal_ ? signal_->fd() : -1; }
  Clock::time_point deadline() const { return deadline_; }

  bool take_request() {
    const bool signalled = signal_ && signal_->take_stop_request();
    const Clock::time_point now = Clock::now();
    if (!interval_ || now < deadline_) return signalled;
    // The next deadline keeps to the beat, however late this call is.
    deadline_ += *interval_ * (1 + ((now - deadline_) / *interval_));
    return true;
  }

 private:
  std::optional<std::chrono::seconds> interval_;
  std::optional<events::Signals> signal_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

// Sleeps until there is something to do, and does it.
class RecordLoop {
 public:
  RecordLoop(events::EventSet& events, RecordPipeline& pipeline, const events::Signals& signals,
             SwitchTrigger& trigger, events::Workload* workload)
      : events_(events),
        pipeline_(pipeline),
        signals_(signals),
        trigger_(trigger),
        workload_(workload) {}

  // Samples that come before a guest's kernel is known have no names and no stacks.
  void wait_for_guests(Diagnostics& diagnostics) {
    const Clock::time_point limit = Clock::now() + kLongestWaitForGuests;
    while (!pipeline_.vms().unanswered().empty() && !pipeline_.targets_have_ended()) {
      if (signals_.take_stop_request()) fail("interrupted while searching the guests' memory");
      if (Clock::now() >= limit) {
        diagnostics.count(kStillSearchingGuests, join(pipeline_.vms().unanswered(), ", "));
        return;
      }
      wait();
      trigger_.take_request();  // there is nothing to cut off yet
      pipeline_.collect();
      flush_if_due();
    }
  }

  void start_sampling() {
    sampling_start_ = Clock::time_point::max();
    pipeline_.vms().set_sampling([](size_t) { return true; });
    events_.start_sampling();
    pipeline_.collector().announce(Moment::SamplingBegan);
  }

  // True when the recording ended because its targets did.
  bool run(milliseconds delay, std::optional<milliseconds> duration, bool ends_with_targets,
           RemoteControl& control) {
    if (duration) end_ = Clock::now() + delay + *duration;
    if (delay.count() > 0) sampling_start_ = Clock::now() + delay;
    if (delay.count() != 0) control.confirm(false);
    trigger_.start_clock();
    while (true) {
      if (signals_.take_stop_request() || (workload_ && workload_->has_ended())) return false;
      if (Clock::now() >= end_ || pipeline_.is_at_size_limit()) return false;
      if (pipeline_.targets_have_ended() && ends_with_targets) return true;
      wait(control.fd());
      pipeline_.collect();
      if (Clock::now() >= sampling_start_) {
        start_sampling();
        control.confirm(true);
      }
      if (control.obey(pipeline_)) return false;
      pipeline_.follow_vms();
      pipeline_.switch_if_due();
      if (trigger_.take_request()) pipeline_.ask_for_switch();
      flush_if_due();
    }
  }

 private:
  // Collect after each wait.
  void wait(int commands = -1) {
    const Clock::time_point now = Clock::now();
    // A watcher's report will wake us soon enough, and each wake-up may take a vCPU's place.
    const milliseconds slack = pipeline_.vms().empty() ? milliseconds(0) : kFlushInterval;
    const Clock::time_point next_pass =
        pipeline_.awaits_samples() ? now + kSwitchEventInterval : next_flush_ + slack;
    const Clock::time_point deadline =
        std::min({next_pass, sampling_start_, end_, trigger_.deadline()});
    std::vector<pollfd> watched;
    const auto watch = [&](int fd) { watched.push_back({fd, POLLIN, 0}); };
    pipeline_.collector().list_descriptors(watch);
    watch(signals_.fd());
    watch(trigger_.fd());
    watch(commands);
    // Polling an event takes the wake-up of its ring from the drainer, so this loop must wake up
    // too.
    watch(events_.next_to_end());

    const milliseconds timeout = std::chrono::ceil<milliseconds>(std::max(deadline, now) - now);
    poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
    events_.forget_ended_threads();
  }

  void flush_if_due() {
    const Clock::time_point now = Clock::now();
    if (now < next_flush_) return;
    pipeline_.flush();
    next_flush_ = now + kFlushInterval;
  }

  events::EventSet& events_;
  RecordPipeline& pipeline_;
  const events::Signals& signals_;
  SwitchTrigger& trigger_;
  events::Workload* workload_;
  Clock::time_point next_flush_ = Clock::now() + kFlushInterval;
  Clock::time_point sampling_start_ = Clock::time_point::max();
  Clock::time_point end_ = Clock::time_point::max();
};

// Probes and heartbeats need the time, and no process can read perf's own clock. A tracer follows a
// thread to every CPU, so its samples must say which one it was.
void prepare_for_dating(RecordSettings& settings) {
  settings.sampling.clock = settings.sampling.clock.value_or(CLOCK_MONOTONIC);
  settings.sampling.with_cpu |= !settings.targets.cpus.empty();
}

// A fair share of an overloaded machine is too little to keep up with the rings. A priority that
// the user chose stands. Ours is the calling thread's alone: no child or new thread inherits it.
void get_ahead_of_the_load() {
  constexpr int kNiceness = -10;
  if (sched_getscheduler(0) != SCHED_OTHER || getpriority(PRIO_PROCESS, 0) != 0) return;
  const sched_param none{};
  if (setpriority(PRIO_PROCESS, 0, kNiceness) == 0) {
    sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &none);
  }
}

// For the calling thread alone, as above. False, with errno set, when the kernel refuses.
bool run_in_real_time(int priority) {
  const sched_param parameter{.sched_priority = priority};
  return sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &parameter) == 0;
}

// Beside guests the main thread stays an ordinary one: ahead of a tracer, it would prolong a hold.
void enter_real_time(int priority, bool has_vms) {
  if (priority == 0) return;
  if (!run_in_real_time(priority)) {
    fail("cannot run at real-time priority {}: {}; run as root, or raise `ulimit -r`", priority,
         errno_text(errno));
  }
  const sched_param none{};
  if (has_vms) sched_setscheduler(0, SCHED_OTHER, &none);
}

void raise_thread(int real_time_priority, bool records_whole_cpus) {
  if (real_time_priority > 0 && run_in_real_time(real_time_priority)) return;
  if (records_whole_cpus) get_ahead_of_the_load();
}

// A command that outlasts the targets only set a limit, and it is we who end it.
int end_workload(events::Workload& workload, const events::Signals& signals, bool targets_ended,
                 Diagnostics& diagnostics) {
  const std::optional<int> status = workload.end(signals);
  if (!status) diagnostics.count(events::kCommandLeftRunning, workload.pid());
  return targets_ended ? 0 : status.value_or(kEndedBySigterm);
}

// With overwriting -m says how much is kept, and a small ring would only lose samples on the way.
std::optional<size_t> size_of_rings(const events::SamplingSettings& sampling,
                                    const events::EventPlan& plan) {
  constexpr size_t kAmple = size_t{8} << 20;
  const bool overwrites = std::ranges::any_of(plan.events, [&](const events::PlannedEvent& event) {
    return event.terms.overwrite.value_or(sampling.overwrite);
  });
  return overwrites && sampling.ring_size < kAmple ? std::nullopt : sampling.ring_size;
}

OpenedEvents describe_opened(const perfdata::Metadata& metadata, const events::Targets& targets,
                             events::EventSet& events) {
  const bool whole_cpus = targets.kind == events::Targets::Kind::Cpus || events.sees_bystanders();
  OpenedEvents opened{metadata, whole_cpus ? 0 : targets.threads.size(), targets.cpus.size()};
  for (const auto& [cpu, ring] : events.rings().samples) opened.buffer_bytes += ring.size();
  return opened;
}

}  // namespace

RecordSummary record(RecordSettings settings, Diagnostics& diagnostics) {
  RemoteControl control(settings.control, diagnostics);
  settings.sampling.may_pause = settings.control.ends.has_value();
  const bool has_vms = !settings.targets.vms.empty();
  if (has_vms || !settings.sampling.roles.empty() || settings.sampling.host_off_cpu ||
      settings.window) {
    prepare_for_dating(settings);
  }
  std::vector<ksyms::GuestKernel> guest_kernels =
      ksyms::read_guest_kernels(settings.guest_files, diagnostics);
  enter_real_time(settings.realtime_priority, has_vms);
  std::optional<KcoreFolder> kcore;
  if (settings.with_kcore) kcore.emplace();
  EarlierKcoreFolder earlier(settings.output);
  // Opening a FIFO waits for its reader, and Ctrl-C must still work then.
  OutputFile output(settings.output);
  if (isatty(output.fd()) != 0) {
    fail("{} is a terminal; redirect it, or name a file with -o", output.name());
  }
  output.keep_messages_out();
  std::optional<events::Workload> workload;
  if (!settings.command.empty()) workload.emplace(settings.command, output.inherited_descriptors());
  raise_descriptor_limit();
  const events::Signals signals =
      settings.live ? events::Signals(kStopLiveSignal) : events::Signals();
  SwitchTrigger trigger(settings.switching);

  events::Targets targets = events::find_targets(
      settings.targets, workload ? std::optional(workload->pid()) : std::nullopt, diagnostics);
  events::EventPlan plan =
      events::plan_events(settings.sampling, settings.targets, targets, diagnostics);
  resolve_address_filters(plan, targets);
  const std::optional<size_t> ring_size = size_of_rings(settings.sampling, plan);
  events::EventSet events(std::move(plan), targets, ring_size, diagnostics);
  // The events of a command switch themselves on when it is loaded.
  const bool is_command = targets.kind == events::Targets::Kind::Command;
  const bool starts_now = !is_command && settings.sampling.delay.count() == 0;
  // Even to describe many VMs takes long, and the rings hold the samples meanwhile.
  if (starts_now && targets.vms.size() > WatchedVms::kFew) {
    events.start_tracking();
    events.start_sampling();
  }
  RecordPipeline pipeline(settings, std::move(guest_kernels), targets, events, output, diagnostics);
  settings.on_opened(describe_opened(pipeline.metadata(), targets, events));
  RecordLoop loop(events, pipeline, signals, trigger, workload ? &*workload : nullptr);

  const bool whole_cpus = targets.kind == events::Targets::Kind::Cpus || events.sees_bystanders();
  pipeline.rings().start_thread(
      [whole_cpus, priority = settings.realtime_priority] { raise_thread(priority, whole_cpus); });
  raise_thread(has_vms ? 0 : settings.realtime_priority, whole_cpus);
  if (!is_command) events.start_tracking();
  pipeline.synthesize_what_runs();
  loop.wait_for_guests(diagnostics);
  if (signals.take_stop_request()) fail("interrupted before the recording began");
  if (starts_now) loop.start_sampling();
  if (workload) workload->start();
  earlier.keep_as_previous();
  output.keep_previous();
  output.commit();
  settings.on_sampling();

  bool targets_ended = false;
  RecordSummary summary;
  try {
    // A VM that has stopped may come back while the command runs.
    targets_ended =
        loop.run(settings.sampling.delay, settings.duration, !has_vms || !workload, control);
    pipeline.collector().announce(Moment::SamplingEnds);
    events.stop();
    summary = pipeline.finish();
  } catch (const std::exception&) {
    events.stop();
    pipeline.abandon();
    throw;
  }
  if (workload) summary.exit_status = end_workload(*workload, signals, targets_ended, diagnostics);
  if (kcore) kcore->wrap(settings.stamps_name ? summary.destination : output.target());
  pipeline.fail_if_cache_was_full();
  return summary;
}

}  // namespace kvmprof::record
