// The values of the options that put branches and registers into samples.
#pragma once

#include <cstdint>
#include <string_view>

#include "kvmprof/base/choices.h"

namespace kvmprof::events {

// "any_call,u" as PERF_SAMPLE_BRANCH_ bits. Throws UsageError.
uint64_t parse_branch_filter(std::string_view text);
ChoiceNames branch_filter_names();

// "ax,sp" as a mask of perf's register numbers. No name stands for all general registers.
// Throws UsageError, and so answers "?".
uint64_t parse_registers(std::string_view text);

}  // namespace kvmprof::events
