// The options that shape a function's listing, in `annotate` and in the browser.
#pragma once

#include "kvmprof/analysis/annotate/annotation.h"
#include "kvmprof/cli/parse/options.h"

namespace kvmprof::cli {

// In `annotate`, -M and --source are older than the rest, and keep their abbreviations.
void declare_annotation(Options& options, analysis::AnnotationSettings& settings,
                        bool is_annotate = false);
void check_annotation(const analysis::AnnotationSettings& settings);

}  // namespace kvmprof::cli
