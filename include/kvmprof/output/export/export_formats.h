// The formats of `export`. Each runs the selection and writes all of its samples.
#pragma once

#include "kvmprof/analysis/samples/sample_selection.h"
#include "kvmprof/output/export/export_file.h"

namespace kvmprof::output {

void write_folded(analysis::SampleSelection& samples, ExportFile& out);
void write_pprof(analysis::SampleSelection& samples, ExportFile& out);
void write_firefox(analysis::SampleSelection& samples, ExportFile& out);

}  // namespace kvmprof::output
