#pragma once

#include <memory>
#include <optional>

#include "cfi/frame_rule.h"
#include "x86/inference/function_walk.h"
#include "x86/inference/way_out.h"

namespace kvmprof::unwind {

// Makes rules for x86-64 code that no table describes, from its instructions. For one thread at a
// time. docs/stacks.md has the method.
class X86CodeRules {
 public:
  explicit X86CodeRules(const ProgramSections& program) : code_(program) {}

  std::optional<FrameRule> rule_at(ElfAddress address, FramePlace place);
  // How many instructions it has looked at so far.
  uint64_t steps() const { return code_.steps(); }

 private:
  std::optional<CallerPlace> find_caller(uint64_t address, FramePlace place);
  std::optional<CallerPlace> from_own_start(uint64_t address, const WayOut& way);
  std::optional<CallerPlace> from_hot_part(const WayOut& way);
  // The last start up to `address` from which the code keeps to the ABI, down to `lowest`.
  std::optional<uint64_t> start_before(uint64_t address, uint64_t lowest);
  // It lasts until the next call.
  const FunctionWalk& walk_from(uint64_t start, ColdParts cold_parts);
  bool is_spent() const { return code_.steps() > step_limit_; }

  CodeView code_;
  absl::flat_hash_map<uint64_t, std::vector<uint64_t>> starts_;  // for each window of the code
  absl::flat_hash_map<std::pair<uint64_t, ColdParts>, FunctionWalk> walks_;
  size_t kept_visits_ = 0;
  uint64_t step_limit_ = 0;
  uint64_t questions_ = 0;
};

}  // namespace kvmprof::unwind
