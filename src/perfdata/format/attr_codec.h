#pragma once

#include <string>

#include "kvmprof/base/bytes.h"
#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::perfdata {

// The size of the first perf_event_attr, which is also what a size of zero stands for.
constexpr uint32_t kSmallestAttr = 64;

// Takes an attr of any size. Fields that it is too short for are zero, and `size` stays the file's.
Attr decode_attr(ByteReader bytes);
void encode_attr(Attr attr, ByteWriter& out);

// What perf calls an event that its recording does not name, such as "cycles:ppH".
std::string name_from_attr(const Attr& attr);

}  // namespace kvmprof::perfdata
