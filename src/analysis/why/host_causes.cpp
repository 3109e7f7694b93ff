#include "kvmprof/analysis/why/host_causes.h"

#include "why/timed_names.h"

namespace kvmprof::analysis {
namespace {

void add_steal(const VmSteal& steal, Diagnosis& diagnosis) {
  Cause::Steal by_others;
  uint64_t stolen = 0;
  for (const StolenTime& part : steal.takers) {
    if (part.taker.kind == TakerKind::Kvmprof) {
      diagnosis.taken_by_kvmprof += part.time;
    } else if (part.taker.kind == TakerKind::Quota) {
      const auto use = std::ranges::find(steal.usage.quotas, part.taker.name, &QuotaUse::cgroup);
      const bool is_known = use != steal.usage.quotas.end();
      diagnosis.add({part.time, Cause::Quota{is_known ? *use : QuotaUse{part.taker.name}}});
    } else {
      by_others.takers.push_back(part);
      stolen += part.time;
    }
  }
  diagnosis.add({stolen, std::move(by_others)});
}

// Exits of one reason and device, or of several.
struct ExitKind {
  void add(const ExitKind& other) {
    time += other.time;
    count += other.count;
    in_vmm += other.in_vmm;
    for (const auto& [command, part] : other.by_command) by_command[command] += part;
  }

  uint64_t time = 0;
  uint64_t count = 0;
  uint64_t in_vmm = 0;
  std::map<std::string, uint64_t> by_command;
};
using ExitKinds = std::map<std::pair<std::string, std::string>, ExitKind>;  // by reason and device

// A kind that is too small joins the others of its reason, and then all that are left.
void add_exit_kinds(ExitKinds kinds, Diagnosis& diagnosis) {
  // The keys without a device, and then without a reason, come first.
  while (!kinds.empty()) {
    const auto last = kinds.extract(std::prev(kinds.end()));
    const auto& [reason, device] = last.key();
    const ExitKind& kind = last.mapped();
    Cause cause{kind.time, Cause::Exits{reason, device, kind.count, kind.in_vmm,
                                        largest_first(kind.by_command)}};
    if (diagnosis.matters(cause)) {
      diagnosis.add(std::move(cause));
    } else if (!reason.empty()) {
      kinds[{device.empty() ? "" : reason, ""}].add(kind);
    }
  }
}

// Returns the time of all exits but halts.
uint64_t add_exits(const ExitTable& table, const resolve::RecordedVm& vm, const VmmStrain& usage,
                   Diagnosis& diagnosis) {
  ExitKinds kinds;
  ExitKind faults;
  uint64_t time = 0;
  for (const ExitRow* const row : table.rows(ExitOrder::Total)) {
    const ExitGroup& group = row->group;
    if (group.vm != &vm || group.reason->halts) continue;
    ExitKind part{row->times.total(), row->times.count(), row->in_vmm};
    if (group.comm) part.by_command[*group.comm] = part.time;
    time += part.time;
    // A fault at a device's address is that device's.
    const bool is_fault = group.reason->lacks_page && !group.device;
    (is_fault ? faults : kinds[{group.reason->name, group.device ? *group.device : ""}]).add(part);
  }
  add_exit_kinds(std::move(kinds), diagnosis);
  const auto swap_growth = static_cast<int64_t>(usage.swapped_at_last - usage.swapped_at_first);
  diagnosis.add({faults.time, Cause::Memory{faults.count, usage.major_faults, swap_growth}});
  return time;
}

}  // namespace

ExitSettings exit_settings_for_diagnosis(const FilterSettings& filter) {
  return {.keys = {ExitKey::Vm, ExitKey::Reason, ExitKey::Device, ExitKey::Comm},
          .filter = filter,
          .excludes_steal = true};
}

Diagnosis diagnose_host(const ExitProfile& profile, const resolve::RecordedVm& vm) {
  Diagnosis diagnosis{.vm = vm.label, .vmm = vm.pid};
  uint64_t halted_in_vmm = 0;
  for (const VcpuTimes& times : profile.vcpus()) {
    if (times.vm != &vm) continue;
    const Diagnosis::Vcpu& vcpu = diagnosis.vcpus.emplace_back(times.vcpu, times.by_state);
    diagnosis.duration = std::max(diagnosis.duration, vcpu.time());
    halted_in_vmm += times.halted_in_vmm;
  }
  if (diagnosis.vcpus.empty()) diagnosis.duration = profile.recorded_time();
  diagnosis.unseen_vcpus = vm.vcpu_count - std::min(vm.vcpu_count, diagnosis.vcpus.size());
  const auto lack = [&](bool is_lacking, Unmeasured what) {
    if (is_lacking) diagnosis.unmeasured.push_back(what);
  };
  lack(!profile.knows_takers(), Unmeasured::Takers);
  lack(!profile.knows_vmm_time(), Unmeasured::VmmTime);
  lack(diagnosis.time_in(VcpuPhase::Unknown) > diagnosis.vcpu_time() / 10, Unmeasured::LostTime);

  const std::vector<VmSteal> steals = profile.steal();
  const auto found = std::ranges::find(steals, &vm, &VmSteal::vm);
  const VmSteal steal = found != steals.end() ? *found : VmSteal();
  diagnosis.taken_by_kvmprof = diagnosis.time_in(VcpuPhase::Held);
  diagnosis.swapped_bytes = steal.usage.swapped_at_last;
  if (profile.knows_takers()) {
    add_steal(steal, diagnosis);
  } else {
    diagnosis.add({diagnosis.time_in(VcpuPhase::Waiting), Cause::Steal{}});
  }
  const uint64_t ended = add_exits(profile.table(), vm, steal.usage, diagnosis);
  const uint64_t unended = std::max(diagnosis.time_in(VcpuPhase::Handling), ended) - ended;
  diagnosis.add({unended + halted_in_vmm + (diagnosis.unseen_vcpus * diagnosis.duration),
                 Cause::Absence{diagnosis.unseen_vcpus}});
  return diagnosis;
}

}  // namespace kvmprof::analysis
