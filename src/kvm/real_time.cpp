#include "kvmprof/kvm/real_time.h"

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"

#include "discover/vcpu_threads.h"

namespace kvmprof::kvm {

std::optional<LateSignals> late_signals_to(int tid, const std::string& proc) {
  constexpr int kParentOfKernelThreads = 2;
  constexpr int kHighestPriority = 99;
  const auto stat_of = [&](int id) {
    return parse_process_stat(read_line(fmt::format("{0}/{1}/task/{1}/stat", proc, id)));
  };
  const ProcessStat vcpu = stat_of(tid);
  if (vcpu.real_time_priority == 0) return std::nullopt;

  const std::string name = fmt::format("irq_work/{}", vcpu.cpu);
  for (const int pid : list_numbered_entries(proc)) {
    if (read_line(fmt::format("{}/{}/comm", proc, pid)) != name) continue;
    const ProcessStat sender = stat_of(pid);
    if (sender.parent != kParentOfKernelThreads) continue;
    if (sender.real_time_priority > vcpu.real_time_priority) break;
    LateSignals late{
        .cause = fmt::format("on this PREEMPT_RT host the signal that stops a vCPU comes from {}, "
                             "whose priority {} is not above the vCPU's {}",
                             name, sender.real_time_priority, vcpu.real_time_priority)};
    if (vcpu.real_time_priority < kHighestPriority) {
      late.command = fmt::format("sudo chrt -f -p {} {}", vcpu.real_time_priority + 1, pid);
    }
    return late;
  }
  return std::nullopt;
}

}  // namespace kvmprof::kvm
