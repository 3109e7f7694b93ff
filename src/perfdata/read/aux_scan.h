#pragma once

#include "kvmprof/perfdata/format/event_index.h"
#include "kvmprof/perfdata/read/aux_traces.h"

#include "read/input.h"

namespace kvmprof::perfdata {

// Reads all of `file`. The kernel hands over a trace only when its buffer has filled, which may be
// many rounds after the records of the same time.
AuxTraces scan_for_traces(Input file, const Metadata& metadata, const EventIndex& index);

}  // namespace kvmprof::perfdata
