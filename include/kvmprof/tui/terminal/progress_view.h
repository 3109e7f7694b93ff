#pragma once

#include <string_view>

#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::tui {

// Draws a bar once; for ResolverSettings::on_progress while the terminal is open.
void show_progress(Terminal& terminal, std::string_view input, unsigned percent);

}  // namespace kvmprof::tui
