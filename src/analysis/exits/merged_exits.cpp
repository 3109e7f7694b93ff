#include "kvmprof/analysis/exits/merged_exits.h"

#include <algorithm>
#include <set>
#include <utility>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/text.h"

namespace kvmprof::analysis {

void MergedExits::add(const ExitProfile& profile, const resolve::SymbolStore& store) {
  const std::string& host = store.metadata().hostname;
  for (const resolve::RecordedVm* vm : store.vms()) {
    sums_of(*vm, host);
    for (size_t index = 0; index < were_found_.size(); ++index) {
      if (settings_.filter.vms[index].selects(*vm)) were_found_[index] = true;
    }
  }
  const ExitFigures figures = profile.figures();
  dropped_ += profile.dropped_exits();
  unfinished_ += profile.unfinished_exits();
  for (const ExitRow& row : figures.table.all()) rows_.add(import(row.group, host), row);
  if (figures.vcpus.empty()) return;
  for (const VcpuTimes& times : figures.vcpus) add_vcpu(times, host);
  ++recordings_;
  if (figures.knows_waiting) ++with_waiting_;
  if (figures.knows_vmm_time) ++with_vmm_time_;
  if (!figures.knows_takers) return;
  ++with_takers_;
  for (const VmSteal& steal : figures.steal) add_steal(steal, host);
}

MergedExits::VmSums& MergedExits::sums_of(const resolve::RecordedVm& vm, const std::string& host) {
  const bool is_anonymous = vm.name.empty() && vm.uuid.empty();
  const auto [entry, is_new] =
      vms_.try_emplace({vm.name, vm.uuid, is_anonymous ? host : "", is_anonymous ? vm.pid : 0});
  VmSums& sums = entry->second;
  if (is_new) {
    sums.vm = vm;
    sums.vmm = {host, vm.pid};
    if (vm.name.empty() && host != common_host_)
      sums.vm.label = fmt::format("{}@{}", vm.pid, printable(host));
  }
  sums.vmm.add(host, vm.pid);
  sums.vm.pid = sums.vmm.pid;
  return sums;
}

ExitGroup MergedExits::import(ExitGroup group, const std::string& host) {
  if (group.vm) group.vm = &sums_of(*group.vm, host).vm;
  if (group.reason)
    group.reason = &reasons_.try_emplace(group.reason->name, *group.reason).first->second;
  for (Name* const name : {&group.function, &group.device, &group.comm}) {
    if (*name) *name = names_.intern(**name);
  }
  group.origin = origins_.import(*group.origin);
  return group;
}

void MergedExits::add_vcpu(const VcpuTimes& times, const std::string& host) {
  VmSums& sums = sums_of(*times.vm, host);
  VcpuTimes& sum =
      sums.vcpus.try_emplace(times.vcpu, VcpuTimes{&sums.vm, times.vcpu}).first->second;
  for (size_t phase = 0; phase < kVcpuPhases; ++phase) sum.by_state[phase] += times.by_state[phase];
  sum.halted_in_vmm += times.halted_in_vmm;
}

void MergedExits::add_steal(const VmSteal& steal, const std::string& host) {
  VmSums& sums = sums_of(*steal.vm, host);
  sums.time_with_takers += steal.vcpu_time;
  for (const auto& [taker, time] : steal.takers) {
    TakenTime& taken =
        sums.takers.try_emplace({taker.kind, taker.name}, TakenTime{{host, taker.pid}})
            .first->second;
    taken.taker.add(host, taker.pid);
    taken.time += time;
  }
  // The last recording tells what a cgroup allows.
  for (QuotaUse use : steal.usage.quotas) {
    QuotaUse& sum = sums.quotas[use.cgroup];
    use.throttled += sum.throttled;
    use.throttled_periods += sum.throttled_periods;
    sum = std::move(use);
  }
}

VmSteal MergedExits::steal_of(const VmSums& sums) {
  VmSteal steal{.vm = &sums.vm, .vcpu_time = sums.time_with_takers};
  for (const auto& [who, taken] : sums.takers) {
    steal.takers.push_back({{who.first, who.second, taken.taker.pid}, taken.time});
    steal.stolen += taken.time;
  }
  std::ranges::stable_sort(steal.takers, std::greater(), &StolenTime::time);
  for (const auto& [cgroup, use] : sums.quotas) steal.usage.quotas.push_back(use);
  return steal;
}

ExitFigures MergedExits::figures() const {
  ExitFigures figures{.settings = settings_,
                      .table = rows_,
                      .left_out = dropped_ + unfinished_,
                      .knows_waiting = with_waiting_ == recordings_,
                      .knows_takers = with_takers_ > 0 || recordings_ == 0,
                      .knows_vmm_time = with_vmm_time_ == recordings_};
  for (const auto& [key, sums] : vms_) {
    for (const auto& [index, times] : sums.vcpus) {
      auto& by_state = figures.vcpus.emplace_back(times).by_state;
      if (figures.knows_waiting) continue;
      by_state[index_of(VcpuPhase::Unknown)] +=
          std::exchange(by_state[index_of(VcpuPhase::Waiting)], 0);
    }
    if (sums.time_with_takers > 0) figures.steal.push_back(steal_of(sums));
  }
  const auto label = [](const auto& entry) -> const std::string& { return entry.vm->label; };
  std::ranges::stable_sort(figures.vcpus, {}, label);
  std::ranges::stable_sort(figures.steal, {}, label);
  return figures;
}

void MergedExits::note_shortcomings(Diagnostics& diagnostics) const {
  if (unfinished_ > 0) diagnostics.count(kExitsAcrossRecordings, unfinished_);
  if (with_waiting_ > 0 && with_waiting_ < recordings_)
    diagnostics.count(kSomeLackSteal, recordings_ - with_waiting_, recordings_);
  if (with_takers_ > 0 && with_takers_ < recordings_)
    diagnostics.count(kSomeLackTakers, recordings_ - with_takers_, recordings_);
  std::set<std::string_view> labels;
  for (const auto& [key, sums] : vms_) labels.insert(sums.vm.label);
  for (size_t index = 0; index < were_found_.size(); ++index) {
    if (were_found_[index]) continue;
    const VmSelector& selector = settings_.filter.vms[index];
    labels.empty() ? diagnostics.count(kVmWithoutGuests, selector.text())
                   : diagnostics.count(kUnknownVm, selector.text(), join(labels, ", "));
  }
}

}  // namespace kvmprof::analysis
