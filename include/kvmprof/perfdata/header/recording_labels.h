// The rules for `record --label KEY=VALUE`, which a reader applies to a file's labels too.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::perfdata {

inline constexpr size_t kMostLabels = 16;
inline constexpr size_t kLongestLabelKey = 64;
inline constexpr size_t kLongestLabelValue = 256;

// Puts `label` in its place among `labels`, which are in the order of their keys. Gives the reason
// if it cannot be there, and otherwise an empty string.
[[nodiscard]] std::string try_add_label(std::vector<RecordingLabel>& labels, RecordingLabel label);

}  // namespace kvmprof::perfdata
