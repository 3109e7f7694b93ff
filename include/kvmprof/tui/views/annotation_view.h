#pragma once

#include "kvmprof/analysis/annotate/annotation.h"
#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::tui {

// Returns when the user leaves it. Without code it says why.
void show_annotation(Terminal& terminal, const analysis::Annotation& annotation,
                     resolve::Symbolizer& symbolizer);

}  // namespace kvmprof::tui
