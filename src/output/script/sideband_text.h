#pragma once

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/format/sideband.h"

namespace kvmprof::output {

// The line of `perf script --show-...-events`, from "PERF_RECORD_" on.
void print_sideband(const perfdata::Sideband& record, TextBuffer& out);

// What the field "misc" shows after the mode.
std::string_view misc_letters(const perfdata::Sideband& record);

}  // namespace kvmprof::output
