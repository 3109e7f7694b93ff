#pragma once

#include <functional>

namespace kvmprof::perfdata {

// Runs `job` in a copy of this process, and tells whether it came to its end within a second of
// CPU time. This is for a library that crashes on bad input, which is then never shown that input.
bool runs_safely_in_child(const std::function<void()>& job);

}  // namespace kvmprof::perfdata
