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

void add_exits(const ExitTable& table, const resolve::RecordedVm& vm, const VmUsage& usage,
               Diagnosis& diagnosis) {
  struct Kind {
    uint64_t time = 0;
    Cause::Exits exits;
    std::map<std::string, uint64_t> by_command;
  };
  std::map<std::pair<std::string, std::string>, Kind> kinds;  // by reason and device
  Cause::Memory memory{.major_faults = usage.major_faults};
  uint64_t in_faults = 0;
  uint64_t ended = 0;
  for (const ExitRow* const row : table.rows(ExitOrder::Total)) {
    const ExitGroup& group = row->group;
    if (group.vm != &vm || group.reason->halts) continue;
    ended += row->times.total();
    // A fault at a device's address is that device's.
    if (group.reason->lacks_page && !group.device) {
      memory.faults += row->times.count();
      in_faults += row->times.total();
      continue;
    }
    Kind& kind = kinds[{group.reason->name, group.device ? *group.device : ""}];
    kind.time += row->times.total();
    kind.exits.count += row->times.count();
    kind.exits.in_vmm += row->in_vmm;
    if (group.comm) kind.by_command[*group.comm] += row->times.total();
  }
  for (auto& [key, kind] : kinds) {
    std::tie(kind.exits.reason, kind.exits.device) = key;
    kind.exits.commands = largest_first(kind.by_command);
    diagnosis.add({kind.time, std::move(kind.exits)});
  }
  diagnosis.add({in_faults, memory});
  const uint64_t outside = diagnosis.time_in(VcpuPhase::Handling);
  diagnosis.add({outside - std::min(outside, ended), Cause::Absence{}});
}

}  // namespace

ExitSettings exit_settings_for_diagnosis(const FilterSettings& filter) {
  return {.keys = {ExitKey::Vm, ExitKey::Reason, ExitKey::Device, ExitKey::Comm},
          .filter = filter,
          .excludes_steal = true};
}

Diagnosis diagnose_host(const ExitProfile& profile, const resolve::RecordedVm& vm) {
  Diagnosis diagnosis{.vm = vm.label, .vmm = vm.pid};
  for (const VcpuTimes& times : profile.vcpus()) {
    if (times.vm != &vm) continue;
    const Diagnosis::Vcpu& vcpu = diagnosis.vcpus.emplace_back(times.vcpu, times.by_state);
    diagnosis.duration = std::max(diagnosis.duration, vcpu.time());
  }
  const auto lack = [&](bool is_lacking, Unmeasured what) {
    if (is_lacking) diagnosis.unmeasured.push_back(what);
  };
  lack(diagnosis.vcpus.empty(), Unmeasured::Vcpus);
  lack(!profile.knows_waiting(), Unmeasured::Steal);
  lack(profile.knows_waiting() && !profile.knows_takers(), Unmeasured::Takers);
  lack(!profile.knows_vmm_time(), Unmeasured::VmmTime);
  lack(diagnosis.matters(diagnosis.time_in(VcpuPhase::Unknown)), Unmeasured::LostTime);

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
  add_exits(profile.table(), vm, steal.usage, diagnosis);
  return diagnosis;
}

}  // namespace kvmprof::analysis
