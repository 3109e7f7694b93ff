#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace kvmprof::analysis {

// For each of one recording's events, the index of its partner among another's: an event of the
// same name, or else one that differs only in its modifiers. None is a partner twice.
std::vector<std::optional<size_t>> pair_event_names(const std::vector<std::string_view>& events,
                                                    const std::vector<std::string_view>& others);

}  // namespace kvmprof::analysis
