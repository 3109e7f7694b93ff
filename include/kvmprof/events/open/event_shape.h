// Applies an EventShape to the events that the user chose.
#pragma once

#include <span>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/events/settings.h"
#include "kvmprof/events/syntax/event_syntax.h"

namespace kvmprof::events {

// What matters to counting as much as to sampling: filters, privilege levels and the one group.
// Throws UsageError.
void narrow_events(std::span<ChosenEvent> events, const EventShape& shape);

// For an event whose stacks and rate are set. Throws UsageError.
void shape_samples(ChosenEvent& event, const EventShape& shape, Diagnostics& diagnostics);

// Gives an open event its filter, if it has one. Throws Error.
void set_filter(int fd, const ChosenEvent& event);

}  // namespace kvmprof::events
