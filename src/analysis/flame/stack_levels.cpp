#include "kvmprof/analysis/flame/stack_levels.h"

#include <algorithm>

#include "table/origin_keys.h"

namespace kvmprof::analysis {

ChoiceNames stack_level_names() {
  ChoiceNames names;
  for (const Dimension& dimension : dimensions::all()) {
    if (dimension.level_name != nullptr) names.push_back(dimension.name);
  }
  return names;
}

StackLevels parse_stack_levels(std::string_view text) {
  const ChoiceNames names = stack_level_names();
  StackLevels levels;
  for (const std::string_view name : split(text, ',')) {
    const Dimension* level = dimension_of_label(name);
    if (!level && std::ranges::count(names, name) == 0) refuse_choice(name, names);
    if (!level) level = &choose(dimensions::all(), name);
    if (std::ranges::count(levels, level) == 0) levels.push_back(level);
  }
  return levels;
}

const resolve::RecordedVm* tower_of(const StackLevels& levels, const SampleKey& key,
                                    const resolve::RecordedVm* vm) {
  return std::ranges::count(levels, &dimensions::kOwner) > 0 ? key.owner() : vm;
}

StackLevels levels_above_tower(StackLevels levels) {
  std::erase(levels, &dimensions::kOwner);
  return levels;
}

SampleKeyId LevelKeys::id_of(const resolve::ResolvedSample& sample) {
  if (levels_.empty()) return {};
  SampleKey key;
  for (const Dimension* const level : levels_) key[*level] = level->id_of(sample, {});
  return keys_.intern(key);
}

}  // namespace kvmprof::analysis
