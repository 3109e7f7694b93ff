// What perf says of a record, from after "PERF_RECORD_" and without the last line's end.
#pragma once

#include <cstdint>
#include <string>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::output {

// As printf's "%#x", which leaves zero bare.
inline std::string prefixed_hex(uint64_t value) {
  return value == 0 ? "0" : fmt::format("{:#x}", value);
}

// A line with the first `width` bytes in hexadecimal, and then as characters.
void print_hex_row(Bytes bytes, size_t width, TextBuffer& out);

// Such as "r-xp".
std::string rights_of(const perfdata::MmapRecord& map);

void print_sideband(const perfdata::Sideband& record, TextBuffer& out);

// For the kernel's records that are neither samples nor side-band, and that perf says more of than
// their name. False, with nothing printed, for others and for those that are too short.
bool print_kernel_notice(const resolve::ResolvedVerbatim& verbatim, std::endian order,
                         TextBuffer& out);

}  // namespace kvmprof::output
