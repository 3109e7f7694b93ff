#include "kvmprof/analysis/sort_keys.h"

#include <array>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof {
namespace {

struct KeyInfo {
  SortKey key;
  std::string_view name;
  std::string_view heading;
};

// The first name with a given start wins, so perf's own come first, in its order.
constexpr auto kKeys = std::to_array<KeyInfo>({
    {SortKey::Pid, "pid", "    Pid:Command"},
    {SortKey::Comm, "comm", "Command"},
    {SortKey::Dso, "dso", "Shared Object"},
    {SortKey::Symbol, "symbol", "Symbol"},
    {SortKey::Cpu, "cpu", "CPU"},
    {SortKey::Srcline, "srcline", "Source:Line"},
    {SortKey::Srcfile, "srcfile", "Source File"},
    {SortKey::Tid, "tid", "    Tid:Command"},
    {SortKey::Tgid, "tgid", "   Tgid:Command"},
    {SortKey::Vm, "vm", "VM"},
    {SortKey::Vcpu, "vcpu", "vCPU"},
});

SortKey find_key(std::string_view name) {
  std::vector<std::string_view> names;
  for (const KeyInfo& info : kKeys) {
    if (info.name.starts_with(name)) return info.key;
    names.push_back(info.name);
  }
  fail_usage("there is no sort key '{}'; choose from {}", name, join(names, ", "));
}

}  // namespace

SortKeys parse_sort_keys(std::string_view text, const SortKeys& defaults) {
  SortKeys keys = consume_prefix(text, "+") ? defaults : SortKeys();
  for (const std::string_view name : split(text, ',')) {
    if (const SortKey key = find_key(name); !has(keys, key)) keys.push_back(key);
  }
  return keys.empty() ? defaults : keys;
}

std::string_view heading_of(SortKey key) {
  return std::ranges::find(kKeys, key, &KeyInfo::key)->heading;
}

}  // namespace kvmprof
