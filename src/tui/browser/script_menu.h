// The entries of a row's menu that lead to the script view.
#pragma once

#include <vector>

#include "kvmprof/tui/terminal/dialogs.h"
#include "kvmprof/tui/views/script_view.h"

#include "browser/outline.h"

namespace kvmprof::tui {

// The entries refer to all three of `terminal`, `recording` and the subject's row.
std::vector<MenuEntry> script_entries(Terminal& terminal, const ScriptSource& recording,
                                      const Subject& subject, uint64_t time_quantum);

}  // namespace kvmprof::tui
