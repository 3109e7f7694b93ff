#include "kvmprof/analysis/table/sort_keys.h"

#include <array>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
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
    {SortKey::Parent, "parent", "Parent symbol"},
    {SortKey::Cpu, "cpu", "CPU"},
    {SortKey::Srcline, "srcline", "Source:Line"},
    {SortKey::Srcfile, "srcfile", "Source File"},
    {SortKey::Time, "time", "Time"},
    {SortKey::Overhead, "overhead", "Overhead"},
    {SortKey::OverheadKernel, "overhead_sys", "sys"},
    {SortKey::OverheadUser, "overhead_us", "usr"},
    {SortKey::OverheadGuestKernel, "overhead_guest_sys", "guest sys"},
    {SortKey::OverheadGuestUser, "overhead_guest_us", "guest usr"},
    {SortKey::OverheadChildren, "overhead_children", "Children"},
    {SortKey::Samples, "sample", "Samples"},
    {SortKey::Period, "period", "Period"},
    {SortKey::Tid, "tid", "    Tid:Command"},
    {SortKey::Tgid, "tgid", "   Tgid:Command"},
    {SortKey::Vm, "vm", "VM"},
    {SortKey::Vcpu, "vcpu", "vCPU"},
    {SortKey::GuestPid, "guest_pid", "Guest PID"},
    {SortKey::GuestTid, "guest_tid", "Guest TID"},
});

SortKey find_key(std::string_view name) {
  std::vector<std::string_view> names;
  for (const KeyInfo& info : kKeys) {
    if (info.name.starts_with(name)) return info.key;
    names.push_back(info.name);
  }
  fail_usage("there is no key '{}'; choose from {}", name, join(names, ", "));
}

}  // namespace

void add_keys(SortKeys& keys, const SortKeys& more) {
  for (const SortKey key : more) {
    if (!has(keys, key)) keys.push_back(key);
  }
}

SortKeys parse_sort_keys(std::string_view text, const SortKeys& defaults) {
  SortKeys keys = consume_prefix(text, "+") ? defaults : SortKeys();
  for (const std::string_view name : split(text, ',')) add_keys(keys, {find_key(name)});
  return keys.empty() ? defaults : keys;
}

std::string_view heading_of(SortKey key) {
  return std::ranges::find(kKeys, key, &KeyInfo::key)->heading;
}

}  // namespace kvmprof::analysis
