#include "kvmprof/analysis/why/counted_causes.h"

#include "kvmprof/base/error.h"

namespace kvmprof::analysis {
namespace {

uint64_t rise(uint64_t earlier, uint64_t later) { return later - std::min(earlier, later); }

// A cgroup counts the throttling of all its threads, so the vCPUs' part is at most their steal.
void add_counted_steal(const VmmStrain& usage, Diagnosis& diagnosis) {
  uint64_t steal = diagnosis.time_in(VcpuPhase::Waiting);
  for (const QuotaUse& quota : usage.quotas) {
    const uint64_t throttled = std::min(quota.throttled, steal);
    diagnosis.add({throttled, Cause::Quota{quota}});
    steal -= throttled;
  }
  diagnosis.add({steal, Cause::Steal{}});
}

}  // namespace

CountedCauses::CountedCauses(const TimeRanges& times, resolve::SymbolStore& store)
    : store_(store), spans_(times.spans_in(store.metadata())) {
  if (spans_.empty()) spans_.push_back({0, UINT64_MAX});
}

void CountedCauses::on_extension(const perfdata::Extension& extension, uint64_t time) {
  const auto* const counters = std::get_if<perfdata::VmCounters>(&extension);
  if (counters == nullptr || counters->vcpus.empty()) return;
  const resolve::RecordedVm& recorded =
      store_.vm_lives().run_by(counters->machine, counters->vcpus.front().tid);
  CountedVm& vm = vms_.try_emplace(recorded.rank(), spans_).first->second;
  vm.account.add(*counters, time);
  const auto earlier = std::exchange(vm.last, counters->vcpus);
  const uint64_t since = std::exchange(vm.last_time, time);
  const auto holds_both = [&](perfdata::TimeSpan span) {
    return span.first <= since && since < time && time <= span.last;
  };
  if (std::ranges::none_of(spans_, holds_both)) return;
  // The recorder lists the vCPUs in one order, until one of them gets another thread.
  for (size_t place = 0; place < std::min(earlier.size(), vm.last.size()); ++place) {
    const perfdata::VmCounters::Vcpu& before = earlier[place];
    const perfdata::VmCounters::Vcpu& now = vm.last[place];
    if (before.tid != now.tid) continue;
    Gain& gain = vm.gains[now.index];
    gain.time += time - since;
    gain.ran += rise(before.ran, now.ran);
    gain.in_guest += rise(before.in_guest, now.in_guest);
    gain.waited += rise(before.waited, now.waited);
  }
}

// The counters move at ticks and switches, so at either end each may be a little behind the others.
Diagnosis::Vcpu CountedCauses::Gain::divide(int32_t index) const {
  const uint64_t on_cpu = std::min(ran, time);
  const uint64_t guest = std::min(in_guest, on_cpu);
  const uint64_t steal = std::min(waited, time - on_cpu);
  Diagnosis::Vcpu vcpu{.index = index};
  vcpu.by_phase[index_of(VcpuPhase::Guest)] = guest;
  vcpu.by_phase[index_of(VcpuPhase::Handling)] = on_cpu - guest;
  vcpu.by_phase[index_of(VcpuPhase::Waiting)] = steal;
  vcpu.by_phase[index_of(VcpuPhase::Halted)] = time - on_cpu - steal;
  return vcpu;
}

Diagnosis CountedCauses::diagnose(const resolve::RecordedVm& vm) const {
  const auto found = vms_.find(vm.rank());
  if (found == vms_.end() || found->second.gains.empty()) {
    fail("the counters of {} were not read twice in this time; take a longer one", vm.label);
  }
  Diagnosis diagnosis{
      .vm = vm.label, .vmm = vm.pid, .unmeasured = {Unmeasured::Exits, Unmeasured::Takers}};
  for (const auto& [index, gain] : found->second.gains) {
    diagnosis.vcpus.push_back(gain.divide(index));
    diagnosis.duration = std::max(diagnosis.duration, gain.time);
  }
  const VmmStrain& usage = found->second.account.usage();
  diagnosis.swapped_bytes = usage.swapped_at_last;
  add_counted_steal(usage, diagnosis);
  diagnosis.add({diagnosis.time_in(VcpuPhase::Handling), Cause::Host{}});
  const auto swap_growth = static_cast<int64_t>(usage.swapped_at_last - usage.swapped_at_first);
  diagnosis.add({0, Cause::Memory{.major_faults = usage.major_faults, .swap_growth = swap_growth}});
  return diagnosis;
}

}  // namespace kvmprof::analysis
