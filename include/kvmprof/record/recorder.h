#pragma once

#include <cstdint>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/events/settings.h"

namespace kvmprof::record {

struct RecordSummary {
  uint64_t host_samples = 0;
  uint64_t guest_samples = 0;
  uint64_t lost = 0;
  uint64_t size = 0;
  std::string destination;  // for messages
  int exit_status = 0;      // the command's
};

// Records until the command or the targets end, or until SIGINT, SIGTERM or SIGHUP arrives.
// It forks, so call it before starting any thread. Those signals stay blocked afterwards.
RecordSummary record(events::RecordSettings settings, Diagnostics& diagnostics);

}  // namespace kvmprof::record
