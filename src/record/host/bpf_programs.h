#pragma once

#include "collect/record_sink.h"

namespace kvmprof::record {

// Writes a KSYMBOL record, named as in kallsyms, for each function of the BPF programs that are
// already loaded. Only root can list them. They are also at the end of /proc/kallsyms, but the
// kernel takes a tenth of a second to get there.
void synthesize_bpf_programs(RecordSink& sink);

}  // namespace kvmprof::record
