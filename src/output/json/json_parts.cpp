#include "json/json_parts.h"

#include "kvmprof/base/overloaded.h"

namespace kvmprof::output {
namespace {

std::string_view json_name_of(perfdata::CpuMode mode) {
  using enum perfdata::CpuMode;
  if (mode == Kernel) return "host_kernel";
  if (mode == User) return "host_user";
  if (mode == GuestKernel) return "guest_kernel";
  if (mode == GuestUser) return "guest_user";
  return mode == Hypervisor ? "hypervisor" : "";
}

void write_source_line(const analysis::SourceLineValue& source, JsonWriter& json) {
  const std::optional<analysis::SymbolValue>& function = source.function;
  json.key("file").name(source.file);
  json.key("line").value_if(!function, source.line_or_offset);
  json.key("symbol");
  function ? json.object([&] { write_symbol(*function, json); }) : json.null();
  json.key("offset_bytes").value_if(function && !function->name.empty(), source.line_or_offset);
}

}  // namespace

std::string json_key_of(const analysis::Dimension& dimension) {
  return dimension.unit.empty() ? std::string(dimension.name)
                                : fmt::format("{}_{}", dimension.name, dimension.unit);
}

void write_sort_keys(const analysis::SortKeys& keys, JsonWriter& json) {
  std::vector<std::string> names;
  for (const analysis::SortKey key : keys) names.push_back(json_key_of(*key.dimension));
  json.key("sort_keys").values(names, JsonWriter::Spread::OneLine);
}

void write_key_value(const analysis::KeyValue& value, JsonWriter& json) {
  const auto write_thread = [&](const analysis::ThreadValue& thread) {
    json.object([&] {
      json.key("id").value(thread.id);
      json.key("comm").name(thread.comm);
    });
  };
  const auto write_labels = [&](const analysis::LabelsValue& labels) {
    json.object([&] {
      for (const auto& [key, text] : labels) json.key(key).value(text);
    });
  };
  std::visit(Overloaded{[&](std::monostate) { json.null(); },
                        [&](analysis::AddressValue place) { json.address(place.address); },
                        [&](const analysis::SymbolValue& symbol) {
                          json.object([&] { write_symbol(symbol, json); });
                        },
                        [&](const analysis::SourceLineValue& source) {
                          json.object([&] { write_source_line(source, json); });
                        },
                        write_thread, write_labels, [&](const auto& plain) { json.value(plain); }},
             value);
}

void write_symbol(const analysis::SymbolValue& symbol, JsonWriter& json) {
  json.key("name").name(symbol.name);
  json.key("address").address(symbol.address);
  json.key("mode").name(json_name_of(symbol.mode));
  json.key("inlined").value(symbol.inlined);
}

void write_taker(const analysis::StolenTime& stolen, JsonWriter& json) {
  constexpr auto kKinds = std::to_array<std::string_view>(
      {"unknown", "vm", "process", "kthread", "idle", "kvmprof", "own_threads", "quota"});
  json.key("kind").value(kKinds[index_of(stolen.taker.kind)]);
  json.key("name").name(stolen.taker.name);
  json.key("pid").value_if(stolen.taker.pid != 0, stolen.taker.pid);
  json.key("time_ns").value(stolen.time);
}

void write_quota(const analysis::QuotaUse& quota, JsonWriter& json) {
  json.key("cgroup").value(quota.cgroup);
  json.key("allowed_ns").value(quota.allowed);
  json.key("period_ns").value(quota.period);
  json.key("throttled_periods").value(quota.throttled_periods);
}

}  // namespace kvmprof::output
