#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/open/perf_event_open.h"
#include "kvmprof/events/rings/ring.h"
#include "kvmprof/kvm/real_time.h"
#include "kvmprof/perfdata/format/clock_event.h"

#include "vcpu_capture.h"

namespace kvmprof::probe::child {
namespace {

// One check can fall between a signal and its stop.
constexpr int kMostSilentChecks = 3;
constexpr std::chrono::milliseconds kSilentCheckInterval{50};
constexpr uint64_t kNanosecondsPerSecond = 1'000'000'000;
constexpr uint64_t kUsualKilohertz = 3'000'000;
constexpr size_t kRingSize = size_t{32} << 10;
constexpr size_t kStackCopiesPerRing = 8;

uint64_t cycles_per_second() {
  const std::string top = read_line("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
  return parse_integer(top).value_or(kUsualKilohertz) * 1000;
}

perfdata::Attr signalling_attr(perfdata::Attr attr) {
  using enum perfdata::AttrFlag;
  // Given a frequency, the kernel starts with tiny periods: a storm of stops.
  if (attr.has(Frequency)) {
    const uint64_t rate =
        perfdata::is_clock_event(attr) ? kNanosecondsPerSecond : cycles_per_second();
    attr.period_or_frequency = std::max<uint64_t>(rate / attr.period_or_frequency, 1);
  }
  for (const perfdata::AttrFlag flag :
       {Frequency, Inherit, EnableOnExec, Watermark, Mmap, Mmap2, MmapData, BuildId, Comm, CommExec,
        Task, Ksymbol, ContextSwitch, DeferCallchain, DeferOutput}) {
    attr.set(flag, false);
  }
  attr.set(Disabled);
  attr.wakeup = 0;
  return attr;
}

events::Ring open_with_ring(const perfdata::Attr& attr, int tid) {
  UniqueFd event = events::open_perf_event(attr, {.tid = tid});
  if (!event) fail_errno("cannot open an event on a vCPU");
  const size_t size =
      std::bit_ceil(std::max(kRingSize, kStackCopiesPerRing * attr.sample_stack_user));
  std::optional<events::Ring> ring = events::Ring::of_event(std::move(event), size);
  if (!ring) fail("cannot map the buffer of a vCPU: {}; try a smaller -m", errno_text(errno));
  return std::move(*ring);
}

// These signals only cut the thread's wait short. The supervisor sends SIGURG; the event, either.
constexpr std::array kWakeups{SIGURG, SIGWINCH};

// Gives the mask as it was.
sigset_t mask_wakeups(int how) {
  sigset_t wakeups;
  sigemptyset(&wakeups);
  for (const int signal : kWakeups) sigaddset(&wakeups, signal);
  sigset_t before;
  pthread_sigmask(how, &wakeups, &before);
  return before;
}

void accept_wakeups() {
  struct sigaction action{};
  action.sa_handler = [](int) {};
  for (const int signal : kWakeups) sigaction(signal, &action, nullptr);
  mask_wakeups(SIG_UNBLOCK);
}

// An event on the vCPU's thread sends a signal at each sample. For a hold the signal goes to that
// thread, which stops because it is traced. Otherwise it goes to the tracer, and only wakes it.
class PtraceCapture final : public VcpuCapture {
 public:
  PtraceCapture(int vmm, const perfdata::Attr& attr, TraceInterval& interval, TracerPulse& pulse,
                DeadMansSwitch& dead_mans_switch)
      : vmm_(vmm),
        interval_(interval),
        pulse_(pulse),
        dead_mans_switch_(dead_mans_switch),
        attr_(signalling_attr(attr)),
        ring_(open_with_ring(attr_, interval.changes.tid)) {}

  std::optional<VcpuSnapshot> next(bool holds) override {
    using enum kvm::VcpuTracer::Wakeup;
    if (!tracer_ && is_sampling()) return attach_again(holds);
    if (!tracer_ && !attach(holds)) return std::nullopt;
    route_signal(holds);
    pulse_.busy_since = Clock::time_point::max();
    ready_at_ = event_time();
    const kvm::VcpuTracer::Wakeup wakeup = tracer_->wait();
    pulse_.busy_since = woken_ = Clock::now();
    if (wakeup == Over) return std::nullopt;
    if (wakeup == Nothing && holds) {
      check_that_signals_arrive();
      return VcpuSnapshot{.taken = woken_};
    }
    VcpuSnapshot snapshot = take_snapshot();
    snapshot.is_held = wakeup == Held;
    if (snapshot.is_held) snapshot.registers = tracer_->registers();
    return snapshot;
  }

  std::optional<VcpuSnapshot> next_untraced() override {
    if (!is_sampling()) return std::nullopt;
    if (tracer_) detach();
    // Nobody nudges an idle tracer, so no signal may fall between the look and the wait.
    const sigset_t accepting = mask_wakeups(SIG_BLOCK);
    VcpuSnapshot snapshot = take_snapshot();
    pollfd thread{.fd = ring_.fd(), .events = 0, .revents = 0};
    const bool has_ended = snapshot.samples.empty() && ppoll(&thread, 1, nullptr, &accepting) > 0;
    mask_wakeups(SIG_UNBLOCK);
    if (has_ended) return std::nullopt;
    snapshot.taken = Clock::now();
    snapshot.is_untraced = true;
    return snapshot;
  }

  HoldCost release() override {
    tracer_->resume(in_guest_);
    const uint64_t now = event_time();
    const uint64_t woken =
        now - static_cast<uint64_t>(std::chrono::nanoseconds(Clock::now() - woken_).count());
    pulse_.has_held = true;
    silent_checks_ = 0;
    const auto first = std::ranges::find_if(
        samples_, [this](const perfdata::Sample& sample) { return sample.time >= routed_at_; });
    return HoldCost::of(first == samples_.end() ? woken : first->time, ready_at_, woken, now);
  }

  // The event falls silent before the tracer leaves.
  VcpuSnapshot stop() override {
    if (is_sampling()) pulse_.busy_since = Clock::time_point::max();
    ioctl(ring_.fd(), PERF_EVENT_IOC_DISABLE, 0);
    interval_.end = event_time();
    return take_snapshot();
  }

 private:
  uint64_t event_time() const { return clock_time(attr_.clock_id); }

  bool is_sampling() const { return interval_.start != UINT64_MAX; }

  void require_timely_signals() const {
    if (const auto late = kvm::late_signals_to(interval_.changes.tid))
      fail("{}; see `kvmprof check`", late->cause);
  }

  bool attach(bool holds) {
    require_timely_signals();
    armed_.emplace(dead_mans_switch_);
    pulse_.is_attached = true;
    tracer_.emplace(vmm_, interval_.changes);
    if (!tracer_->hold()) return false;
    pulse_.busy_since = Clock::now();
    if (!tracer_->prepare(ring_.fd())) return false;
    holds_.reset();
    route_signal(holds);
    if (!is_sampling()) {
      // The thread is held, so the recorder has no sample of it from after this time yet.
      interval_.start = event_time();
      ioctl(ring_.fd(), PERF_EVENT_IOC_ENABLE, 0);
    }
    tracer_->resume(true);
    return true;
  }

  std::optional<VcpuSnapshot> attach_again(bool holds) {
    // A thread can be prepared only within KVM_RUN, where a guest's sample has just shown it to be.
    if (!in_guest_ || !attach(holds)) return next_untraced();
    // The event was on all the while, and no stop will tell of those samples.
    silent_checks_ = 0;
    VcpuSnapshot snapshot = take_snapshot();
    snapshot.taken = Clock::now();
    snapshot.is_untraced = true;
    return snapshot;
  }

  void detach() {
    route_signal(false);
    pulse_.busy_since = Clock::time_point::max();
    tracer_->hold_to_leave();
    pulse_.busy_since = Clock::now();
    tracer_.reset();
    pulse_.busy_since = Clock::time_point::max();
    pulse_.is_attached = false;
    armed_.reset();
  }

  void route_signal(bool holds) {
    if (holds_ == holds) return;
    // In this order: until a signal is chosen it is SIGIO, which kills.
    const f_owner_ex owner{F_OWNER_TID, holds ? interval_.changes.tid.load() : gettid()};
    const int fd = ring_.fd();
    if (fcntl(fd, F_SETSIG, tracer_->signal()) != 0 || fcntl(fd, F_SETOWN_EX, &owner) != 0 ||
        fcntl(fd, F_SETFL, O_ASYNC) != 0) {
      if (errno != ESRCH) fail_errno("cannot make an event signal a vCPU");
    }
    holds_ = holds;
    routed_at_ = event_time();
  }

  // Decodes all that came since the last snapshot, and returns how many samples were dropped.
  uint64_t collect() {
    if (std::exchange(were_yielded_, false)) records_.clear();
    ring_.mark();
    ring_.take_marked(records_);
    samples_.clear();
    uint64_t lost = 0;
    ByteReader reader(records_);
    while (const std::optional<perfdata::Record> record = perfdata::take_record(reader)) {
      if (record->type == perfdata::RecordType::Sample) {
        perfdata::decode_sample(*record, attr_, std::endian::native, samples_.emplace_back());
      } else if (record->type == perfdata::RecordType::Lost) {
        lost += ByteReader(record->body).at(sizeof(uint64_t)).u64();
      }
    }
    return lost;
  }

  VcpuSnapshot take_snapshot() {
    const uint64_t lost = collect();
    were_yielded_ = true;
    in_guest_ = std::ranges::any_of(samples_, perfdata::is_guest, &perfdata::Sample::mode);
    return {.taken = woken_, .samples = samples_, .lost = lost, .holding_since = routed_at_};
  }

  // The kernel drops the signal without a word when user ids or a security module forbid it.
  void check_that_signals_arrive() {
    collect();
    if (samples_.empty() || tracer_->signal_is_on_its_way()) return;
    if (woken_ - last_silent_check_ < kSilentCheckInterval) return;
    last_silent_check_ = woken_;
    if (++silent_checks_ < kMostSilentChecks) return;
    require_timely_signals();
    fail(
        "the signal that stops a vCPU does not arrive; the VMM must not block it, and kvmprof must "
        "run as root or as the VMM's user");
  }

  int vmm_;
  TraceInterval& interval_;
  TracerPulse& pulse_;
  DeadMansSwitch& dead_mans_switch_;
  perfdata::Attr attr_;
  events::Ring ring_;
  std::optional<DeadMansSwitch::Armed> armed_;
  std::optional<kvm::VcpuTracer> tracer_;

  std::optional<bool> holds_;  // where the signal goes; nothing until the thread is prepared
  uint64_t routed_at_ = 0;
  uint64_t ready_at_ = 0;  // when the tracer last began to wait
  Clock::time_point woken_;
  bool in_guest_ = false;
  int silent_checks_ = 0;
  Clock::time_point last_silent_check_;

  ByteBuffer records_;
  std::vector<perfdata::Sample> samples_;  // point into `records_`
  bool were_yielded_ = false;
};

}  // namespace

std::unique_ptr<VcpuCapture> capture_by_ptrace(int vmm, const perfdata::Attr& attr,
                                               TraceInterval& interval, TracerPulse& pulse,
                                               DeadMansSwitch& dead_mans_switch) {
  accept_wakeups();
  return std::make_unique<PtraceCapture>(vmm, attr, interval, pulse, dead_mans_switch);
}

}  // namespace kvmprof::probe::child
