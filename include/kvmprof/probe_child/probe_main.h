#pragma once

#include <span>
#include <string>

namespace kvmprof::probe::child {

// Becomes a probe or its successor if the recorder started this process as one (probe_settings.h),
// and then never returns. Call it before anything else looks at the command line.
void run_if_started_as_probe(std::span<const std::string> command_line);

}  // namespace kvmprof::probe::child
