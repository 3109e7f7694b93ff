#pragma once

#include <string_view>

#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::events {

constexpr std::string_view kBreakpointPrefix = "mem:";

// Takes "ADDRESS[/LENGTH][:ACCESS]" from `text`, and leaves the modifiers. Throws UsageError.
perfdata::Attr take_breakpoint(std::string_view& text);

}  // namespace kvmprof::events
