// What the commands that take samples have in common: the targets, the events, and their rate.
#pragma once

#include "kvmprof/cli/command.h"
#include "kvmprof/events/settings.h"

namespace kvmprof {

void declare_recording(Options& options, RecordSettings& settings);
// Two of its parts.
void declare_targets(Options& options, TargetSettings& targets);
void declare_ring_size(Options& options, SamplingSettings& sampling);
// For the commands that write a file.
void declare_output(Options& options, RecordSettings& settings, bool& quiet);
// Refuses options that contradict each other, and adds what the words before the command say.
void complete_recording(RecordSettings& settings, const Context& context);

}  // namespace kvmprof
