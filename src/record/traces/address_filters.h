#pragma once

#include "kvmprof/events/open/event_plan.h"

namespace kvmprof::record {

// Puts numbers in the place of the symbols in a trace's filters, as the kernel wants them: offsets
// for a file, and addresses for itself. Throws Error.
void resolve_address_filters(events::EventPlan& plan, const events::Targets& targets);

}  // namespace kvmprof::record
