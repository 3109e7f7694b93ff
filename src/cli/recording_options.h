// What the commands that take samples have in common: the targets, the events, and their rate.
#pragma once

#include "kvmprof/cli/command.h"
#include "kvmprof/record/settings.h"

namespace kvmprof {

void declare_recording(Options& options, RecordSettings& settings);
// Refuses options that contradict each other, and adds what the words before the command say.
void complete_recording(RecordSettings& settings, const Context& context);

}  // namespace kvmprof
