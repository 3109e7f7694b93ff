#pragma once

#include <csignal>
#include <cstdint>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/record/record_settings.h"

namespace kvmprof::record {

struct RecordSummary {
  uint64_t host_samples = 0;
  uint64_t guest_samples = 0;
  uint64_t lost = 0;
  uint64_t size = 0;
  std::string destination;  // for messages; of a single file, its path
  std::vector<perfdata::BuildIdEntry> build_ids;
  int exit_status = 0;  // the command's
};

// For the recorder's thread alone. No terminal and no shell sends it.
constexpr int kStopLiveSignal = SIGURG;

// Records until the command, the duration or the targets end, or until SIGINT, SIGTERM or SIGHUP
// arrives. Those signals stay blocked afterwards. With `live`, only kStopLiveSignal ends the
// recording.
RecordSummary record(RecordSettings settings, Diagnostics& diagnostics);

}  // namespace kvmprof::record
