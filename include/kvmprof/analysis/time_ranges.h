#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "kvmprof/perfdata/metadata.h"

namespace kvmprof {

// perf's --time: "START,STOP" in seconds, where either may be missing, and several such separated
// by spaces. Both ends count. Throws UsageError.
std::vector<TimeSpan> parse_time_ranges(std::string_view text);

}  // namespace kvmprof
