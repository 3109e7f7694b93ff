#include <algorithm>
#include <array>
#include <numeric>

#include "kvmprof/base/text.h"
#include "kvmprof/output/json/json_reports.h"

#include "json/json_parts.h"

namespace kvmprof::output {
namespace {

class ExitsJson {
 public:
  ExitsJson(const analysis::ExitFigures& figures, Output& out)
      : figures_(figures), json_(out), out_(out) {
    constexpr auto kNames =
        std::to_array<std::string_view>({"reason", "vm", "vcpu", "port", "address", "msr", "symbol",
                                         "device", "comm", "host", "label", "label:"});
    for (const analysis::ExitColumn& column : columns_of(figures.settings)) {
      if (std::ranges::count(keys_, column) > 0) continue;
      keys_.push_back(column);
      key_names_.push_back(fmt::format("{}{}", kNames[index_of(column.key)], column.label_key));
    }
  }

  void write(analysis::ExitOrder order) {
    json_.object([&] {
      json_.key("event").value(timed_name());
      json_.key("sort_keys").values(key_names_, kOneLine);
      json_.key("excludes_steal").value(figures_.settings.excludes_steal);
      json_.key("count").value(figures_.table.count());
      json_.key("total_ns").value(figures_.table.total());
      json_.key("left_out").value(figures_.left_out);
      json_.key("vcpus").objects(
          figures_.vcpus, [&](const analysis::VcpuTimes& times) { write_vcpu(times); }, kOneLine);
      json_.key("steal");
      figures_.knows_takers
          ? json_.objects(figures_.steal, [&](const analysis::VmSteal& vm) { write_steal(vm); })
          : json_.null();
      json_.key("rows").objects(
          figures_.table.rows(order), [&](const analysis::ExitRow* row) { write_row(*row); },
          kOneLine);
    });
  }

 private:
  static constexpr JsonWriter::Spread kOneLine = JsonWriter::Spread::OneLine;

  std::string_view timed_name() const {
    using enum analysis::KvmEventKind;
    const analysis::KvmEventKind timed = figures_.settings.timed;
    if (timed == Mmio) return "mmio";
    if (timed == Port) return "ioport";
    return timed == Msr ? "msr" : "vmexit";
  }

  void write_vm(const resolve::RecordedVm& vm) {
    json_.key("vm").value(vm.label);
    json_.key("uuid").name(vm.uuid);
    json_.key("pid").value_if(vm.pid != 0, vm.pid);
  }

  void write_vcpu(const analysis::VcpuTimes& times) {
    write_vm(*times.vm);
    json_.key("vcpu").value(times.vcpu);
    json_.key("time_ns").value(std::reduce(times.by_state.begin(), times.by_state.end()));
    for (size_t phase = 0; phase < kPhaseKeys.size(); ++phase) {
      const bool is_known =
          figures_.knows_waiting || phase != index_of(analysis::VcpuPhase::Waiting);
      json_.key(kPhaseKeys[phase]).value_if(is_known, times.by_state[phase]);
    }
  }

  void write_steal(const analysis::VmSteal& steal) {
    const auto write_use = [&](const analysis::QuotaUse& quota) {
      write_quota(quota, json_);
      json_.key("throttled_ns").value(quota.throttled);
    };
    write_vm(*steal.vm);
    json_.key("vcpu_time_ns").value(steal.vcpu_time);
    json_.key("steal_ns").value(steal.stolen);
    json_.key("takers").objects(
        steal.takers, [&](const analysis::StolenTime& stolen) { write_taker(stolen, json_); },
        kOneLine);
    json_.key("quotas").objects(steal.usage.quotas, write_use, kOneLine);
  }

  void write_row(const analysis::ExitRow& row) {
    const analysis::Durations& times = row.times;
    json_.key("keys").object([&] {
      for (size_t index = 0; index < keys_.size(); ++index) {
        json_.key(key_names_[index]);
        write_key(keys_[index], row.group);
      }
    });
    json_.key("count").value(times.count());
    json_.key("count_percent").value(percent(times.count(), figures_.table.count()));
    json_.key("total_ns").value(times.total());
    json_.key("time_percent").value(percent(times.total(), figures_.table.total()));
    json_.key("min_ns").value(times.shortest());
    json_.key("mean_ns").value(times.mean());
    json_.key("p50_ns").value(times.percentile(50));
    json_.key("p99_ns").value(times.percentile(99));
    json_.key("max_ns").value(times.longest());
    json_.key("kvm_ns").value_if(figures_.knows_vmm_time, row.in_kvm());
    json_.key("vmm_ns").value_if(figures_.knows_vmm_time, row.in_vmm);
    json_.key("steal_ns").value_if(figures_.knows_waiting, row.stolen);
    out_.flush_if_full();
  }

  void write_key(const analysis::ExitColumn& column, const analysis::ExitGroup& group) {
    switch (column.key) {
      case analysis::ExitKey::Reason:
        return json_.name(group.reason ? &group.reason->name : nullptr);
      case analysis::ExitKey::Vm:
        return json_.value(group.vm->label);
      case analysis::ExitKey::Vcpu:
        return json_.value(group.vcpu);
      case analysis::ExitKey::Symbol:
        return write_function(group);
      case analysis::ExitKey::Device:
        return json_.name(group.device);
      case analysis::ExitKey::Comm:
        return json_.name(group.comm);
      case analysis::ExitKey::Host:
        return json_.name(group.origin->host);
      case analysis::ExitKey::Labels:
        return write_key_value(analysis::labels_value(group.origin->labels), json_);
      case analysis::ExitKey::OneLabel:
        return json_.name(group.label(column.label_key));
      default:
        return write_access(column.key, group.access);
    }
  }

  void write_function(const analysis::ExitGroup& group) {
    if (!group.function) return json_.null();
    json_.object([&] {
      json_.key("name").value_if(group.is_named, *group.function);
      json_.key("address").address(group.is_named ? std::nullopt : parse_hex(*group.function));
    });
  }

  void write_access(analysis::ExitKey key, const std::optional<analysis::GuestAccess>& access) {
    if (!access || analysis::key_for(access->kind) != key) return json_.null();
    json_.object([&] {
      json_.key("address").address(access->address);
      json_.key("writes").value(access->writes);
    });
  }

  const analysis::ExitFigures& figures_;
  JsonWriter json_;
  Output& out_;
  std::vector<analysis::ExitColumn> keys_;  // each once
  std::vector<std::string> key_names_;
};

}  // namespace

void print_exits_as_json(const analysis::ExitFigures& figures, analysis::ExitOrder order,
                         Output& out) {
  ExitsJson(figures, out).write(order);
}

}  // namespace kvmprof::output
