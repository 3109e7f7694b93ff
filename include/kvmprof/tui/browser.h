// The histogram browser: the rows of a report, to be opened, zoomed into and filtered.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/output/report.h"
#include "kvmprof/tui/terminal.h"

namespace kvmprof {

// Where the browser gets its rows: a recording, or a profile that is still growing.
class TableSource {
 public:
  enum class News : uint8_t { None, Tables, End };

  virtual ~TableSource() = default;

  // The same one throughout, since the zoom and the cursor go by its names.
  virtual Session& session() = 0;
  // Called again after each zoom, and when there is news.
  virtual std::vector<Table> tables(const HistogramSettings& settings) = 0;

  // Called ten times a second. The browser fetches new tables once no other view covers it.
  virtual News poll() { return News::None; }
  // For the last line of the screen.
  virtual std::string status() const { return {}; }
  // Gets the keys that the browser has no use for, and lists them as lines of its help.
  virtual void on_key(KeyCode /*key*/, Terminal& /*terminal*/) {}
  virtual std::string_view help() const { return {}; }
};

struct BrowserSettings {
  HistogramSettings histogram;
  ReportSettings report;
};

// Returns when the user quits, or the source ends.
void browse_tables(Terminal& terminal, TableSource& source, BrowserSettings settings);

}  // namespace kvmprof
