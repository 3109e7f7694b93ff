#pragma once

#include <optional>

#include "kvmprof/cli/parse/options.h"

namespace kvmprof::cli {

// `choice` is left empty for "auto".
void declare_color(Options& options, std::optional<bool>& choice);
// perf's spelling, whose value may be the next word.
void declare_stdio_color(Options& options, std::optional<bool>& choice);

// For standard output.
bool wants_color(std::optional<bool> choice);

}  // namespace kvmprof::cli
