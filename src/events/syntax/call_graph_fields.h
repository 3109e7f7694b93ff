// How stacks are asked of the kernel.
#pragma once

#include "kvmprof/events/settings.h"
#include "kvmprof/events/syntax/event_syntax.h"

namespace kvmprof::events {

// The event's own terms win over the settings.
void set_call_graph(ChosenEvent& event, const SamplingSettings& settings);

}  // namespace kvmprof::events
