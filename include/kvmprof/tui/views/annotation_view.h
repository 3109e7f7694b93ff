#pragma once

#include "kvmprof/analysis/annotate/annotation.h"
#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::tui {

// Returns when the user leaves the view. For a function without code, the view says why.
void show_annotation(Terminal& terminal, const analysis::Annotation& annotation,
                     resolve::Symbolizer& symbolizer);

}  // namespace kvmprof::tui
