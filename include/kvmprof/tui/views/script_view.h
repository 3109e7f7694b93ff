#pragma once

#include <cstdint>
#include <string>

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/resolve/sample_sink.h"
#include "kvmprof/tui/terminal/dialogs.h"

namespace kvmprof::tui {

// A recording that can be read again, with the same names.
struct ScriptSource {
  using Progress = std::function<void(unsigned percent)>;

  std::string input;
  // Fails when the recording came through a pipe.
  std::function<std::unique_ptr<resolve::SampleStream>(Progress)> replay;
};

// The entries of a row's menu that lead to the script view. `keys` are those that the row has a
// value for. The entries refer to `terminal`, `recording` and `row`.
std::vector<MenuEntry> script_entries(Terminal& terminal, const ScriptSource& recording,
                                      const analysis::Row& row, const analysis::SortKeys& keys,
                                      uint64_t time_quantum);

}  // namespace kvmprof::tui
