#pragma once

#include <string_view>

#include "kvmprof/analysis/flame/flame_graph.h"
#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::tui {

// Returns when the user leaves the view. `subject` says what the graph is of.
void show_flame_graph(Terminal& terminal, const analysis::FlameGraph& graph,
                      std::string_view subject);

}  // namespace kvmprof::tui
