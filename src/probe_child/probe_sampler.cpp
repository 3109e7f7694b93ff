#include "probe_sampler.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "kvmprof/base/error.h"
#include "kvmprof/perfdata/extensions/extension.h"

#include "hold_budget.h"
#include "hold_guards.h"
#include "probe_event.h"
#include "stack_fields.h"

namespace kvmprof::probe::child {
namespace {

using Clock = VcpuSampler::Clock;

// The instruction for which the guest left, such as a wrmsr, may be sampled and then emulated
// before the thread stops. Its stack stays as it was.
constexpr uint64_t kLongestInstruction = 15;
// One look can fall between a signal and its stop.
constexpr int kMostSilentLooks = 3;

// They only cut a wait short. The first is for nudges; an event may send either.
void accept_wakeups() {
  struct sigaction action{};
  action.sa_handler = [](int) {};
  sigset_t wakeups;
  sigemptyset(&wakeups);
  for (const int signal : {SIGURG, SIGWINCH}) {
    sigaction(signal, &action, nullptr);
    sigaddset(&wakeups, signal);
  }
  pthread_sigmask(SIG_UNBLOCK, &wakeups, nullptr);
}

}  // namespace

class VcpuSampler::TraceLoop {
 public:
  TraceLoop(VcpuSampler& sampler, ProbeState& probe, TraceInterval& interval)
      : sampler_(sampler),
        probe_(probe),
        sampling_(*probe.settings().sampling),
        counts_(probe.shared().counts),
        interval_(interval),
        event_(sampling_.attr, interval.changes.tid),
        walker_(sampling_.attr.sample_stack_user),
        tracer_(probe.settings().vmm, interval.changes) {}
  TraceLoop(const TraceLoop&) = delete;
  TraceLoop& operator=(const TraceLoop&) = delete;

  // The event falls silent before the tracer leaves.
  ~TraceLoop() {
    event_.disable();
    interval_.end = event_.now();
    forward_all();
  }

  void run() {
    if (!tracer_.hold()) return;
    set_busy(Clock::now());
    if (!tracer_.prepare(event_.fd())) return;
    choose_whom_to_signal();
    // The thread is held, so the recorder has no sample of it from after this time yet.
    interval_.start = event_.now();
    event_.enable();
    tracer_.resume(true);
    while (!probe_.is_stopping() && serve_wakeup()) choose_whom_to_signal();
    set_busy(Clock::time_point::max());
  }

 private:
  void set_busy(Clock::time_point since) { sampler_.busy_since_ = since; }

  bool serve_wakeup() {
    set_busy(Clock::time_point::max());
    const kvm::VcpuTracer::Wakeup wakeup = tracer_.wait();
    woken_ = Clock::now();
    set_busy(woken_);
    if (wakeup == kvm::VcpuTracer::Wakeup::Over) return false;
    if (wakeup == kvm::VcpuTracer::Wakeup::Held) {
      serve_hold();
    } else if (signals_vcpu_ == true) {
      check_that_signals_arrive();
    } else {
      forward_all();
    }
    return true;
  }

  void serve_hold() {
    const std::span<perfdata::Sample> samples = event_.collect();
    const bool in_guest = std::ranges::any_of(
        samples, [](const perfdata::Sample& sample) { return is_guest(sample.mode); });
    const ProbeState::CaptureConfig config = probe_.config();
    const std::optional<guest::VcpuState> registers = in_guest ? tracer_.registers() : std::nullopt;
    const auto fits = [&](const perfdata::Sample& sample) {
      return registers && is_guest(sample.mode) &&
             registers->ip - sample.ip <= kLongestInstruction && sample.time >= signalling_since_;
    };
    const bool any_fits = std::ranges::any_of(samples, fits);
    if (any_fits && config.plans.any()) {
      walker_.walk(config.plans, *registers,
                   std::min(sampling_.max_frames, StackFields::kMostFrames), stack_);
    }
    tracer_.resume(in_guest);

    account_for_hold(samples);
    if (any_fits && config.wants_registers) probe_.offer_registers(*registers);
    // At a high rate a second sample can come before the thread has left the kernel.
    for (perfdata::Sample& sample : samples) {
      if (fits(sample)) {
        complete_and_forward(sample, *registers, config.plans);
      } else {
        forward_without_stack(sample);
      }
    }
    counts_.lost += event_.clear();
  }

  void account_for_hold(std::span<const perfdata::Sample> samples) {
    const Clock::duration hold = Clock::now() - woken_;
    counts_.holds.add(hold);
    const uint64_t since_sample = samples.empty() ? 0 : event_.now() - samples.back().time;
    budget_.spend(hold, std::chrono::nanoseconds(since_sample) - hold);
    sampler_.was_signalled_ = true;
    silent_looks_ = 0;
  }

  void complete_and_forward(perfdata::Sample& sample, const guest::VcpuState& registers,
                            const guest::GuestPlans& plans) {
    // The kernel's own word on the mode is often wrong.
    sample.mode =
        registers.privilege == 0 ? perfdata::CpuMode::GuestKernel : perfdata::CpuMode::GuestUser;
    if (!plans.any()) {
      ++counts_.unplanned;
    } else if (stack_.kernel.empty() && stack_.user.empty() && !stack_.user_copy) {
      ++counts_.foreign;
    } else {
      ++counts_.stops[static_cast<size_t>(stack_.stop)];
      counts_.lacks_stack_page += stack_.copy_lacks_page ? 1 : 0;
      counts_.taskless += plans.tasks && !stack_.task ? 1 : 0;
      if (stack_.task) encode_task(*stack_.task, sample.time);
      if (sampling_.takes_stacks()) fields_.fill(stack_, sample);
    }
    forward(sample);
  }

  void encode_task(const guest::CurrentTask& task, uint64_t time) {
    const guest::SampledSpace space = walker_.account_for_code(time);
    counts_.lacks_first_page += space.lacks_first_page ? 1 : 0;
    perfdata::encode_extension(perfdata::GuestTask{.machine = probe_.settings().vmm,
                                                   .vcpu_tid = interval_.changes.tid,
                                                   .pid = task.pid,
                                                   .tid = task.tid,
                                                   .comm = task.comm,
                                                   .space = space.number},
                               time, records_);
  }

  // Its task, if one was encoded, shares its fate.
  void forward(perfdata::Sample sample) {
    sample.id = sample.stream_id = sampling_.id;
    perfdata::encode_sample(sample, sampling_.attr, records_);
    interval_.last_sample = sample.time;
    if (!probe_.outbox().offer_sample(records_)) ++counts_.lost;
    records_.clear();
  }

  void forward_without_stack(const perfdata::Sample& sample) {
    if (is_guest(sample.mode)) ++(counts_.*why_no_stack_);
    forward(sample);
  }

  void forward_all() {
    for (const perfdata::Sample& sample : event_.collect()) forward_without_stack(sample);
    counts_.lost += event_.clear();
  }

  // When a hold would be of no use or cost too much, samples wake us instead of stopping the vCPU.
  void choose_whom_to_signal() {
    const bool is_wanted = probe_.config().needs_holds();
    const bool holds =
        budget_.allows_holds(woken_) && is_wanted && probe_.outbox().has_room_for_samples();
    why_no_stack_ = holds       ? &ProbeCounts::moved_on
                    : is_wanted ? &ProbeCounts::spared
                                : &ProbeCounts::unplanned;
    if (signals_vcpu_ == holds) return;
    signals_vcpu_ = holds;
    event_.send_signal(tracer_.signal(), holds ? interval_.changes.tid.load() : gettid());
    signalling_since_ = event_.now();
  }

  // The kernel drops the signal without a word when user ids or a security module forbid it.
  void check_that_signals_arrive() {
    if (event_.collect().empty() || tracer_.signal_is_on_its_way()) return;
    if (woken_ - last_silent_look_ < kSilentLookInterval) return;
    last_silent_look_ = woken_;
    if (++silent_looks_ < kMostSilentLooks) return;
    fail(
        "the signal that stops a vCPU does not arrive; the VMM must not block it, and kvmprof must "
        "run as root or as the VMM's user");
  }

  static constexpr std::chrono::milliseconds kSilentLookInterval{50};

  VcpuSampler& sampler_;
  ProbeState& probe_;
  const ProbeSampling& sampling_;
  ProbeCounts& counts_;
  TraceInterval& interval_;
  SignallingEvent event_;
  guest::GuestStackWalker walker_;
  kvm::VcpuTracer tracer_;

  Clock::time_point woken_ = Clock::now();
  HoldBudget budget_{woken_};
  std::optional<bool> signals_vcpu_;
  uint64_t signalling_since_ = 0;  // the guest ran on after earlier samples
  std::atomic<uint64_t> ProbeCounts::* why_no_stack_ = &ProbeCounts::unplanned;
  int silent_looks_ = 0;
  Clock::time_point last_silent_look_;

  guest::GuestStack stack_;
  StackFields fields_{sampling_.attr};
  ByteBuffer records_;
};

VcpuSampler::VcpuSampler(ProbeState& probe, TraceInterval& interval)
    : thread_([this, &probe, &interval] { run(probe, interval); }) {}

void VcpuSampler::run(ProbeState& probe, TraceInterval& interval) {
  raise_thread_priority(Urgency::Tracer);
  accept_wakeups();
  try {
    TraceLoop(*this, probe, interval).run();
    outcome_ = Outcome::Left;
  } catch (const Error& error) {
    busy_since_ = Clock::time_point::max();
    // All fails for a thread that has just ended, and that needs no word.
    if (path_exists(fmt::format("/proc/{}", interval.changes.tid.load()))) {
      probe.note_no_stacks(error.what());
    }
    outcome_ = Outcome::Refused;
  }
}

Clock::duration VcpuSampler::busy_for(Clock::time_point now) const {
  return now - std::min(now, busy_since_.load());
}

void VcpuSampler::nudge() {
  if (!was_signalled_.exchange(false)) pthread_kill(thread_.native_handle(), SIGURG);
}

}  // namespace kvmprof::probe::child
