#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "kvmprof/analysis/why/diagnosis.h"

namespace kvmprof::analysis {

inline std::vector<TimedName> largest_first(const std::map<std::string, uint64_t>& times) {
  std::vector<TimedName> names;
  names.reserve(times.size());
  for (const auto& [name, time] : times) names.push_back({name, time});
  std::ranges::stable_sort(names, std::greater(), &TimedName::time);
  return names;
}

}  // namespace kvmprof::analysis
