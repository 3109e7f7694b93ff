// Applies an event's terms, which stand between its slashes, and its modifiers. Bad ones throw
// UsageError.
#pragma once

#include <span>

#include "kvmprof/events/catalog/pmu.h"
#include "kvmprof/events/settings.h"
#include "kvmprof/events/syntax/event_syntax.h"

#include "syntax/event_grammar.h"

namespace kvmprof::events {

// The terms that every event takes.
void apply_common_terms(std::span<const TermText> terms, ChosenEvent& event);

// The common terms and the PMU's own, among which may be the name of one of its events.
void apply_pmu_terms(const Pmu& pmu, std::span<const TermText> terms, ChosenEvent& event);

bool are_modifiers(std::string_view letters);

// Adds to what earlier modifiers chose, as a group's do to its members'.
void apply_modifiers(std::string_view letters, ChosenEvent& event);

// Asks the kernel for stacks. The event's own terms win over the settings.
void set_call_graph(ChosenEvent& event, const SamplingSettings& settings);

}  // namespace kvmprof::events
