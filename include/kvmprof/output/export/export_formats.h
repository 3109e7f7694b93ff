// The formats of `export`. Each runs the selection and writes all of its samples.
#pragma once

#include "kvmprof/analysis/samples/sample_selection.h"
#include "kvmprof/output/export/export_file.h"

namespace kvmprof {

void write_folded(SampleSelection& samples, ExportFile& out);
void write_pprof(SampleSelection& samples, ExportFile& out);
void write_firefox(SampleSelection& samples, ExportFile& out);

}  // namespace kvmprof
