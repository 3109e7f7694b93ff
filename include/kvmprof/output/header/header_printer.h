// What a recording says about itself, in perf's words.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/unwind/stop_reason.h"

namespace kvmprof::output {

// `report --header-only`; with `full`, the topologies that -I adds.
void print_header(const perfdata::Metadata& metadata, Output& out, bool full);

// What `report` starts with in its place.
void print_header_hint(Output& out);

// `report --stats`.
void print_record_counts(const perfdata::ReadStatistics& statistics,
                         const perfdata::Metadata& metadata,
                         std::span<const uint64_t> samples_per_event, bool skips_empty,
                         Output& out);

// The fields that are not zero, such as "type: 1, size: 128" when `equals` is ": ".
std::string describe_attr(const perfdata::Attr& attr, std::string_view equals);

// A leader and its members, as "name{cycles,instructions}".
std::string describe_group(const perfdata::Metadata& metadata, size_t leader);

// Prints nothing when no stack was unwound.
void print_stop_counts(const unwind::StopCounts& stops, Output& out);

}  // namespace kvmprof::output
