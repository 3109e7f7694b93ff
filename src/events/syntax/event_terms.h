// What stands between an event's slashes. Bad terms throw UsageError.
#pragma once

#include <span>

#include "kvmprof/events/catalog/pmu.h"
#include "kvmprof/events/syntax/event_syntax.h"

#include "syntax/event_grammar.h"

namespace kvmprof::events {

// The terms that every event takes.
void apply_common_terms(std::span<const TermText> terms, ChosenEvent& event);

// Those and the PMU's own, among which may be the name of one of its events.
void apply_pmu_terms(const Pmu& pmu, std::span<const TermText> terms, ChosenEvent& event);

}  // namespace kvmprof::events
