#pragma once

#include <cstdint>

#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::events {

// What the wall clock shows more than the clock of this event's samples, modulo 2^64. Zero when
// the kernel does not tell.
uint64_t measure_wall_lead(const perfdata::Attr& like);

}  // namespace kvmprof::events
