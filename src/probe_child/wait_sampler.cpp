#include "wait_sampler.h"

namespace kvmprof::probe::child {

WaitSampler::WaitSampler(ProbeState& probe, const ProbeSampling& event,
                         std::shared_ptr<const guest::LinuxKernel> kernel, Diagnostics& diagnostics)
    : probe_(probe),
      records_(probe.settings().vmm, event, probe.settings().keeps_idle_kernel_threads,
               std::bind_front(&ProbeOutbox::send, &probe.outbox(), ProbeMessage::Sample)),
      tasks_(std::move(kernel), records_.settings(), records_, diagnostics),
      looked_at_(now()) {
  // The probe of an earlier VM with this pid may have been killed.
  records_.end_all_waits(looked_at_);
  tasks_.prepare();
}

std::chrono::milliseconds WaitSampler::pause() {
  return std::chrono::milliseconds(std::uniform_int_distribution(80, 120)(random_));
}

// Looks get a tenth of a CPU. Their credit is for the first, which walks every task.
void WaitSampler::look(const guest::GuestPlans& plans) {
  constexpr uint64_t kTimePerLookingTime = 10;
  constexpr uint64_t kCreditNs = kTimePerLookingTime * 5'000'000'000;
  if (paid_until_ > now() + kCreditNs) return;
  const uint64_t spent_before = clock_time(CLOCK_THREAD_CPUTIME_ID);
  paid_until_ = std::max(paid_until_, now());
  look_anyway(plans);
  paid_until_ += (clock_time(CLOCK_THREAD_CPUTIME_ID) - spent_before) * kTimePerLookingTime;
}

void WaitSampler::look_for_the_last_time(const guest::GuestPlans& plans) {
  look_anyway(plans);
  tasks_.finish(plans, now());
  records_.flush();
}

void WaitSampler::look_anyway(const guest::GuestPlans& plans) {
  // The watcher has other duties, and the recorder's rounds wait for it.
  constexpr std::chrono::milliseconds kLongestLook{500};
  const uint64_t time = now();
  const uint64_t last = std::exchange(looked_at_, time);
  const uint64_t until = std::min<uint64_t>(time, probe_.shared().waits_until);
  const uint64_t since = std::max<uint64_t>(last, probe_.shared().waits_since);
  if (until <= since) {
    if (std::exchange(has_open_waits_, false)) records_.end_all_waits(time);
    return tasks_.prepare();
  }
  has_open_waits_ = true;
  tasks_.look(plans, until - since, time, kLongestLook);
  records_.flush();
}

}  // namespace kvmprof::probe::child
