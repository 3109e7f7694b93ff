#pragma once

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/format/sideband.h"

namespace kvmprof {

// The line of `perf script --show-...-events`, from "PERF_RECORD_" on.
void print_sideband(const Sideband& record, TextBuffer& out);

// What the field "misc" shows after the mode.
std::string_view misc_letters(const Sideband& record);

}  // namespace kvmprof
