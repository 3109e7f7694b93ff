// The events in libpfm4's tables. The first call is slow, since the library then scans the machine.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/events/catalog/event_catalog.h"
#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::events {

// "[PMU::]EVENT[:MASK]...[:ATTRIBUTE[=VALUE]]...". Gives nothing for an unknown event, and throws
// UsageError for a known one with wrong masks or attributes.
std::optional<perfdata::Attr> find_libpfm_event(const std::string& name);

bool is_libpfm_unit_mask(const std::string& event, std::string_view word);

// "PMU::EVENT[:MASK]" for this machine's core PMUs, with their descriptions.
std::vector<ListedEvent> described_libpfm_events();

}  // namespace kvmprof::events
