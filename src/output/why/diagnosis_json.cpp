// docs/why.md has the schema. Names may be added to it, and none may change.
#include "kvmprof/base/interner.h"
#include "kvmprof/output/why/diagnosis_printer.h"

#include "json/json_parts.h"
#include "why/next_command.h"

namespace kvmprof::output {
namespace {

using analysis::Cause;

void write_timed_names(const std::vector<analysis::TimedName>& names, JsonWriter& json) {
  constexpr size_t kMostNames = 20;
  json.objects(std::span(names).first(std::min(names.size(), kMostNames)), [&](const auto& timed) {
    const auto& [name, time] = timed;
    json.key("name").value(name);
    json.key("time_ns").value(time);
  });
}

void write_cause(const Cause::Steal& steal, JsonWriter& json) {
  json.key("kind").value("steal");
  json.key("takers").objects(steal.takers, [&](const auto& stolen) { write_taker(stolen, json); });
}

void write_cause(const Cause::Quota& quota, JsonWriter& json) {
  json.key("kind").value("quota");
  write_quota(quota.use, json);
}

void write_cause(const Cause::Exits& exits, JsonWriter& json) {
  json.key("kind").value("exits");
  json.key("reason").name(exits.reason);
  json.key("device").name(exits.device);
  json.key("count").value(exits.count);
  json.key("vmm_ns").value(exits.in_vmm);
  write_timed_names(exits.commands, json.key("comms"));
}

void write_cause(const Cause::Host& /*host*/, JsonWriter& json) { json.key("kind").value("host"); }

void write_cause(const Cause::Absence& absence, JsonWriter& json) {
  json.key("kind").value("absence");
  json.key("unseen_vcpus").value(absence.unseen_vcpus);
}

void write_cause(const Cause::Memory& memory, JsonWriter& json) {
  json.key("kind").value("memory");
  json.key("faults").value(memory.faults);
  json.key("major_faults").value(memory.major_faults);
  json.key("swap_growth_bytes").value(memory.swap_growth);
}

void write_cause(const Cause::Code& code, JsonWriter& json) {
  json.key("kind").value("code");
  json.key("comm").name(code.command);
  json.key("pid").value_if(code.pid >= 0, code.pid);
  write_timed_names(code.functions, json.key("functions"));
}

void write_cause(const Cause::Wait& wait, JsonWriter& json) {
  constexpr auto kKinds =
      std::to_array({"vcpu", "host_page", "disk", "kernel_lock", "uninterruptible", "file_lock",
                     "lock", "pipe_write", "socket_write", "pipe_read", "futex", "stopped"});
  json.key("kind").value("wait");
  json.key("for").value(kKinds[index_of(wait.kind)]);
  json.key("may_be_normal").value(may_be_normal(wait.kind));
  json.key("comm").value(wait.command);
  json.key("pid").value(wait.pid);
  json.key("state").value(std::string(1, wait.state));
  json.key("tasks").value(wait.tasks);
  json.key("has_run").value(wait.has_run);
  json.key("kernel_stack").values(wait.kernel_stack);
  json.key("user_stack").values(wait.user_stack);
}

}  // namespace

void print_diagnosis_as_json(const analysis::Diagnosis& diagnosis, const std::string& recording,
                             TextBuffer& out) {
  constexpr auto kUnmeasured =
      std::to_array({"takers", "vmm_time", "code", "waits", "lost_time", "exits"});
  JsonWriter json(out);
  const auto write_vcpu = [&](const analysis::Diagnosis::Vcpu& vcpu) {
    json.key("vcpu").value(vcpu.index);
    for (size_t phase = 0; phase < kPhaseKeys.size(); ++phase)
      json.key(kPhaseKeys[phase]).value(vcpu.by_phase[phase]);
  };
  const auto write_any_cause = [&](const Cause& cause) {
    std::visit([&](const auto& what) { write_cause(what, json); }, cause.what);
    json.key("time_ns").value(cause.time);
    json.key("command").value(next_command(cause, diagnosis, recording));
  };
  json.object([&] {
    json.key("vm").value(diagnosis.vm);
    json.key("pid").value(diagnosis.vmm);
    json.key("duration_ns").value(diagnosis.duration);
    json.key("vcpus").objects(diagnosis.vcpus, write_vcpu);
    json.key("causes").objects(diagnosis.causes, write_any_cause);
    json.key("unmeasured").array([&] {
      for (const auto what : diagnosis.unmeasured) json.value(kUnmeasured[index_of(what)]);
    });
    json.key("resting_tasks").value(diagnosis.resting_tasks);
    json.key("swapped_bytes").value(diagnosis.swapped_bytes);
    json.key("taken_by_kvmprof_ns").value(diagnosis.taken_by_kvmprof);
  });
}

}  // namespace kvmprof::output
