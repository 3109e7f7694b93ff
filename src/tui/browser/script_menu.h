// The entries of a row's menu that lead to the script view.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kvmprof/tui/views/script_view.h"

#include "browser/outline.h"

namespace kvmprof::tui {

struct MenuEntry {
  std::string label;
  std::function<void()> act;
};

// The entries refer to all three of `terminal`, `recording` and the subject's row.
std::vector<MenuEntry> script_entries(Terminal& terminal, const ScriptSource& recording,
                                      const Subject& subject, uint64_t time_quantum);

// Does what the user chooses.
void run_menu(Terminal& terminal, std::string_view title, const std::vector<MenuEntry>& entries);

}  // namespace kvmprof::tui
