#pragma once

#include <string>

#include "browser/outline.h"

namespace kvmprof::tui {

// Writes every line that is not folded away to the first free perf.hist.N, and returns that name.
// Throws Error.
std::string save_outline(Outline& outline);

}  // namespace kvmprof::tui
