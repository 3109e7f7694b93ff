#pragma once

#include <string_view>

#include "kvmprof/events/syntax/event_syntax.h"

namespace kvmprof::events {

bool are_modifiers(std::string_view letters);

// Adds to what earlier modifiers chose, as a group's do to its members'. Throws UsageError.
void apply_modifiers(std::string_view letters, ChosenEvent& event);

}  // namespace kvmprof::events
