// What a branch stack holds besides addresses.
#pragma once

#include <linux/perf_event.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "kvmprof/perfdata/format/sample.h"

namespace kvmprof::perfdata {

// perf's names for PERF_BR_, and from the 17th on for PERF_BR_NEW_.
constexpr auto kBranchKinds = std::to_array<std::string_view>(
    {"",           "COND",       "UNCOND",     "IND",    "CALL",   "IND_CALL", "RET",    "SYSCALL",
     "SYSRET",     "COND_CALL",  "COND_RET",   "ERET",   "IRQ",    "SERROR",   "NO_TX",  "",
     "FAULT_ALGN", "FAULT_DATA", "FAULT_INST", "ARCH_1", "ARCH_2", "ARCH_3",   "ARCH_4", "ARCH_5"});

// The bit fields of Branch::flags.
struct BranchFlags {
  bool mispredicted() const { return (bits & 1) != 0; }
  bool predicted() const { return (bits & 2) != 0; }
  bool in_transaction() const { return (bits & 4) != 0; }
  bool aborted() const { return (bits & 8) != 0; }
  // Since the branch before. Zero when the CPU does not count them.
  uint64_t cycles() const { return bits >> 4 & 0xffff; }
  // An index into kBranchKinds. Zero when unknown.
  size_t kind() const {
    constexpr size_t kExtended = 15;
    const size_t type = bits >> 20 & 15;
    const size_t index = type == kExtended ? kExtended + 1 + (bits >> 26 & 15) : type;
    return index < kBranchKinds.size() ? index : 0;
  }

  uint64_t bits = 0;
};

// Whether the branches are the calls that have not returned, as with `--call-graph lbr`.
inline bool has_branch_call_stack(const Attr& attr) {
  return attr.samples(PERF_SAMPLE_BRANCH_STACK) &&
         (attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK) != 0;
}

// Which of the CPU's ring of registers held the latest branch.
inline std::optional<uint64_t> latest_branch_register(const Sample& sample, const Attr& attr) {
  if ((attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX) == 0) return std::nullopt;
  const uint64_t index = sample.branch_stack.at(8).u64();
  return index == UINT64_MAX ? std::nullopt : std::optional(index);
}

}  // namespace kvmprof::perfdata
