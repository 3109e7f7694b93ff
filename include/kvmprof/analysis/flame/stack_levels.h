// What stands between a sample's machine and its command in a tree of stacks.
#pragma once

#include <string_view>
#include <vector>

#include "kvmprof/analysis/samples/profile.h"
#include "kvmprof/base/choices.h"

namespace kvmprof::analysis {

// Dimensions that have a level_name, outermost first.
using StackLevels = std::vector<const Dimension*>;

ChoiceNames stack_level_names();
// A comma-separated list of those names. Throws UsageError with the valid choices.
StackLevels parse_stack_levels(std::string_view text);

// A sample stands on its VM, or with `owner` among the levels on that, wherever it is in the list.
const resolve::RecordedVm* tower_of(const StackLevels& levels, const SampleKey& key,
                                    const resolve::RecordedVm* vm);
StackLevels levels_above_tower(StackLevels levels);

// Numbers the distinct ways in which samples fill the levels.
class LevelKeys {
 public:
  explicit LevelKeys(StackLevels levels) : levels_(std::move(levels)) { keys_.intern(SampleKey()); }

  SampleKeyId id_of(const resolve::ResolvedSample& sample);
  const SampleKey& operator[](SampleKeyId id) const { return keys_[id]; }
  const StackLevels& levels() const { return levels_; }

 private:
  StackLevels levels_;
  Interner<SampleKey, SampleKeyId> keys_;
};

}  // namespace kvmprof::analysis
