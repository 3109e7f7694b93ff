#include <algorithm>

#include "hold_budget.h"
#include "probe_threads.h"
#include "records/guest_sample_encoder.h"

namespace kvmprof::probe::child {
namespace {

class VcpuSampler {
 public:
  VcpuSampler(ProbeState& probe, VcpuCapture& capture, TraceInterval& interval)
      : probe_(probe),
        capture_(capture),
        interval_(interval),
        counts_(probe.shared().counts),
        walker_(probe.settings().sampling->attr.sample_stack_user),
        encoder_(*probe.settings().sampling, probe.settings().vmm, interval.changes.tid) {}
  VcpuSampler(const VcpuSampler&) = delete;
  VcpuSampler& operator=(const VcpuSampler&) = delete;
  ~VcpuSampler() { forward_all(capture_.stop(), {}); }

  void run() {
    const Wakefulness& wakefulness = probe_.wakefulness();
    for (Clock::time_point now; !wakefulness.is_stopping() && probe_.shared().may_hold;) {
      const std::optional<VcpuSnapshot> snapshot =
          wakefulness.is_idle() ? capture_.next_untraced() : capture_.next(decide_on_holds(now));
      if (!snapshot) return;
      now = snapshot->taken;
      forward_all(*snapshot, snapshot->is_held ? serve_hold(*snapshot) : guest::GuestPlans{});
    }
  }

 private:
  // False when a hold would be of no use, or cost too much.
  bool decide_on_holds(Clock::time_point now) {
    const bool is_wanted =
        probe_.config().needs_holds() && !(probe_.settings().is_snapshot && has_stack_);
    const bool holds =
        budget_.allows_holds(now) && is_wanted && probe_.outbox().has_room_for_samples();
    why_no_stack_ = holds ? &counts_.moved_on : is_wanted ? &counts_.spared : &counts_.unplanned;
    return holds;
  }

  // The walk is all that the vCPU waits for. Returns the plans by which `stack_` was read.
  guest::GuestPlans serve_hold(const VcpuSnapshot& snapshot) {
    ProbeState::CaptureConfig config = probe_.config();
    const bool is_of_use = std::ranges::any_of(
        snapshot.samples, [&](const perfdata::Sample& sample) { return snapshot.shows(sample); });
    if (is_of_use && config.plans.any()) {
      walker_.walk(config.plans, *snapshot.registers, encoder_.max_frames(), stack_);
    }
    // A guest that exits much is seldom sampled, but a hold during an exit shows its task too.
    std::optional<uint64_t> task_time;
    if (!is_of_use && probe_.settings().explains_exits && snapshot.registers &&
        config.plans.tasks) {
      walker_.walk({.tasks = config.plans.tasks}, *snapshot.registers, 1, stack_);
      task_time = clock_time(probe_.settings().clock);
    }
    const HoldCost cost = capture_.release();
    if (task_time && stack_.task)
      probe_.outbox().offer_sample(encoder_.encode(*stack_.task, *task_time));

    counts_.holds.add(cost.hold);
    budget_.spend(cost.hold, cost.approach);
    if (is_of_use && config.wants_registers) probe_.offer_registers(*snapshot.registers);
    return std::move(config.plans);
  }

  // At a high rate a second sample can come before the vCPU's thread has left the kernel.
  void forward_all(const VcpuSnapshot& snapshot, const guest::GuestPlans& plans) {
    for (const perfdata::Sample& sample : snapshot.samples) {
      const Bytes records = complete(sample, snapshot, plans);
      interval_.last_sample = sample.time;
      if (!probe_.outbox().offer_sample(records)) ++counts_.lost;
    }
    counts_.lost += snapshot.lost;
    if (!snapshot.samples.empty()) stay_awake(snapshot.samples.back().time);
  }

  // The recorder ends rounds without waiting for a probe that rests, so these samples must hurry.
  void stay_awake(uint64_t time) {
    probe_.shared().note_activity(time);
    if (!probe_.wakefulness().is_resting()) return;
    probe_.outbox().flush();
    probe_.wakefulness().rouse();
  }

  Bytes complete(const perfdata::Sample& sample, const VcpuSnapshot& snapshot,
                 const guest::GuestPlans& plans) {
    if (!snapshot.shows(sample)) {
      if (is_guest(sample.mode)) ++(snapshot.is_untraced ? counts_.woken : *why_no_stack_);
      return encoder_.encode(sample, snapshot);
    }
    if (!plans.any() || (stack_.kernel.empty() && stack_.user.empty() && !stack_.user_copy)) {
      ++(plans.any() ? counts_.foreign : counts_.unplanned);
      return encoder_.encode(sample, snapshot);
    }
    const auto mm = stack_.task ? walker_.account_for_code(sample.time) : guest::SampledMm{};
    has_stack_ = true;
    ++counts_.stops[static_cast<size_t>(stack_.stop)];
    counts_.lacks_stack_page += stack_.copy_lacks_page ? 1 : 0;
    counts_.taskless += plans.tasks && !stack_.task ? 1 : 0;
    counts_.lacks_first_page += mm.lacks_first_page ? 1 : 0;
    return encoder_.encode(sample, snapshot, &stack_, mm.number, walker_.cgroup_path());
  }

  ProbeState& probe_;
  VcpuCapture& capture_;
  TraceInterval& interval_;
  ProbeCounts& counts_;
  std::atomic<uint64_t>* why_no_stack_ = &counts_.unplanned;
  bool has_stack_ = false;  // of any sample so far
  HoldBudget budget_;
  guest::GuestStackWalker walker_;
  guest::GuestStack stack_;
  GuestSampleEncoder encoder_;
};

}  // namespace

void sample_vcpu(ProbeState& probe, VcpuCapture& capture, TraceInterval& interval) {
  VcpuSampler(probe, capture, interval).run();
}

}  // namespace kvmprof::probe::child
