// What the kernel allows a profiler, and the words for it when it is not enough.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kvmprof::events {

// The sysctl kernel.perf_event_NAME.
std::optional<int64_t> perf_sysctl(std::string_view name);

// How many more descriptors a recording may keep, leaving some for brief use.
size_t spare_descriptors();

// Each names a limit, its value and the remedy.
std::string explain_descriptor_limit();
std::string explain_locked_memory_limit();
std::string explain_paranoia(int level_needed);

}  // namespace kvmprof::events
