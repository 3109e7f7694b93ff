#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

namespace kvmprof {

enum class SortKey : uint8_t { Vm, Vcpu, Comm, Pid, Tid, Tgid, Cpu, Dso, Symbol, Srcline, Srcfile };

using SortKeys = std::vector<SortKey>;

inline bool has(const SortKeys& keys, SortKey key) {
  return std::ranges::find(keys, key) != keys.end();
}

// A comma-separated list of names, or of their starts. After a '+' it adds to `defaults`.
// Throws UsageError with the valid choices.
SortKeys parse_sort_keys(std::string_view text, const SortKeys& defaults);

std::string_view heading_of(SortKey key);

}  // namespace kvmprof
