#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

namespace kvmprof::analysis {

// A column. The figures come first; the others tell rows apart.
enum class SortKey : uint8_t {
  Overhead,
  OverheadChildren,
  OverheadKernel,
  OverheadUser,
  OverheadGuestKernel,
  OverheadGuestUser,
  Samples,
  Period,
  Vm,
  Vcpu,
  Comm,
  Pid,
  Tid,
  Tgid,
  GuestPid,
  GuestTid,
  Cpu,
  Time,
  Dso,
  Symbol,
  Srcline,
  Srcfile,
  Parent,
};

using SortKeys = std::vector<SortKey>;

constexpr bool is_figure(SortKey key) { return key <= SortKey::Period; }

inline bool has(const SortKeys& keys, SortKey key) {
  return std::ranges::find(keys, key) != keys.end();
}

// Appends those that are not there yet.
void add_keys(SortKeys& keys, const SortKeys& more);

// A comma-separated list of names, or of their starts. After a '+' it adds to `defaults`.
// Throws UsageError with the valid choices.
SortKeys parse_sort_keys(std::string_view text, const SortKeys& defaults);

std::string_view heading_of(SortKey key);

}  // namespace kvmprof::analysis
