#pragma once

#include <bit>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/format/perf_record.h"

namespace kvmprof::output {

// What -D prints after the name of a record that a tool made. For some that is nothing, not even
// the end of the line. False if the record is too short, and the text is then of no use.
bool dump_tool_record(const perfdata::Record& record, std::endian order, TextBuffer& out);

}  // namespace kvmprof::output
