#pragma once

#include <span>
#include <string_view>

#include "kvmprof/analysis/table/sort_keys.h"

namespace kvmprof::analysis {

std::span<const Dimension> origin_dimensions();
// For "label:KEY", and null for any other name. Throws UsageError for a KEY that no label can have.
const Dimension* dimension_of_label(std::string_view name);

}  // namespace kvmprof::analysis
