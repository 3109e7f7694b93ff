// docs/why.md has the schema. Names may be added to it, and none may change.
#include <nlohmann/json.hpp>

#include "kvmprof/base/interner.h"
#include "kvmprof/output/why/diagnosis_printer.h"

#include "why/next_command.h"

namespace kvmprof::output {
namespace {

using analysis::Cause;
using Json = nlohmann::ordered_json;

Json or_null(bool is_known, const auto& value) { return is_known ? Json(value) : Json(); }

Json json_of(const std::vector<analysis::TimedName>& names) {
  constexpr size_t kMostNames = 20;
  Json list = Json::array();
  for (const auto& [name, time] : std::span(names).first(std::min(names.size(), kMostNames))) {
    list.push_back({{"name", name}, {"time_ns", time}});
  }
  return list;
}

Json json_of(const Cause::Steal& steal) {
  constexpr auto kKinds = std::to_array(
      {"unknown", "vm", "process", "kthread", "idle", "kvmprof", "own_threads", "quota"});
  Json takers = Json::array();
  for (const auto& [taker, time] : steal.takers) {
    takers.push_back({{"kind", kKinds[index_of(taker.kind)]},
                      {"name", or_null(!taker.name.empty(), taker.name)},
                      {"pid", or_null(taker.pid != 0, taker.pid)},
                      {"time_ns", time}});
  }
  return {{"kind", "steal"}, {"takers", takers}};
}

Json json_of(const Cause::Quota& quota) {
  return {{"kind", "quota"},
          {"cgroup", quota.use.cgroup},
          {"allowed_ns", quota.use.allowed},
          {"period_ns", quota.use.period},
          {"throttled_periods", quota.use.throttled_periods}};
}

Json json_of(const Cause::Exits& exits) {
  return {{"kind", "exits"},
          {"reason", or_null(!exits.reason.empty(), exits.reason)},
          {"device", or_null(!exits.device.empty(), exits.device)},
          {"count", exits.count},
          {"vmm_ns", exits.in_vmm},
          {"comms", json_of(exits.commands)}};
}

Json json_of(const Cause::Host& /*host*/) { return {{"kind", "host"}}; }

Json json_of(const Cause::Absence& absence) {
  return {{"kind", "absence"}, {"unseen_vcpus", absence.unseen_vcpus}};
}

Json json_of(const Cause::Memory& memory) {
  return {{"kind", "memory"},
          {"faults", memory.faults},
          {"major_faults", memory.major_faults},
          {"swap_growth_bytes", memory.swap_growth}};
}

Json json_of(const Cause::Code& code) {
  return {{"kind", "code"},
          {"comm", or_null(!code.command.empty(), code.command)},
          {"pid", or_null(code.pid >= 0, code.pid)},
          {"functions", json_of(code.functions)}};
}

Json json_of(const Cause::Wait& wait) {
  constexpr auto kKinds =
      std::to_array({"vcpu", "host_page", "disk", "kernel_lock", "uninterruptible", "file_lock",
                     "lock", "pipe_write", "socket_write", "pipe_read", "futex", "stopped"});
  return {{"kind", "wait"},
          {"for", kKinds[index_of(wait.kind)]},
          {"may_be_normal", may_be_normal(wait.kind)},
          {"comm", wait.command},
          {"pid", wait.pid},
          {"state", std::string(1, wait.state)},
          {"tasks", wait.tasks},
          {"has_run", wait.has_run},
          {"kernel_stack", wait.kernel_stack},
          {"user_stack", wait.user_stack}};
}

Json json_of(const analysis::Diagnosis::Vcpu& vcpu) {
  constexpr std::array<const char*, analysis::kVcpuPhases> kPhases = {
      "guest_ns", "exits_ns", "halted_ns", "steal_ns", "unknown_ns", "held_ns"};
  Json times = {{"vcpu", vcpu.index}};
  for (size_t phase = 0; phase < kPhases.size(); ++phase)
    times[kPhases[phase]] = vcpu.by_phase[phase];
  return times;
}

}  // namespace

void print_diagnosis_as_json(const analysis::Diagnosis& diagnosis, const std::string& recording,
                             TextBuffer& out) {
  constexpr auto kUnmeasured =
      std::to_array({"takers", "vmm_time", "code", "waits", "lost_time", "exits"});
  Json whole = {{"vm", diagnosis.vm},
                {"pid", diagnosis.vmm},
                {"duration_ns", diagnosis.duration},
                {"vcpus", Json::array()},
                {"causes", Json::array()},
                {"unmeasured", Json::array()},
                {"resting_tasks", diagnosis.resting_tasks},
                {"swapped_bytes", diagnosis.swapped_bytes},
                {"taken_by_kvmprof_ns", diagnosis.taken_by_kvmprof}};
  for (const auto& vcpu : diagnosis.vcpus) whole["vcpus"].push_back(json_of(vcpu));
  for (const Cause& cause : diagnosis.causes) {
    Json entry = std::visit([](const auto& what) { return json_of(what); }, cause.what);
    entry["time_ns"] = cause.time;
    entry["command"] = next_command(cause, diagnosis, recording);
    whole["causes"].push_back(std::move(entry));
  }
  for (const auto what : diagnosis.unmeasured) {
    whole["unmeasured"].push_back(kUnmeasured[index_of(what)]);
  }
  out.print("{}\n", whole.dump(2));
}

}  // namespace kvmprof::output
