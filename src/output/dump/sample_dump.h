// The lines of -D for samples and their parts, each from after "PERF_RECORD_".
#pragma once

#include <string_view>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/read/verbatim.h"

namespace kvmprof::output {

// `arch` is the recording's, and names the registers.
void dump_sample(const perfdata::Sample& sample, const perfdata::Attr& attr, std::string_view arch,
                 TextBuffer& out);

// These return false, with nothing printed, for a record that is too short.
bool dump_read_record(ByteReader body, const perfdata::Event& event, TextBuffer& out);
bool dump_user_half(ByteReader body, const perfdata::VerbatimRecord& verbatim, TextBuffer& out);

}  // namespace kvmprof::output
