// The histogram browser: the rows of a report, to be opened, zoomed into and filtered.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kvmprof/analysis/annotate/annotation.h"
#include "kvmprof/output/report/report_printer.h"
#include "kvmprof/tui/terminal/terminal.h"
#include "kvmprof/tui/views/script_view.h"

namespace kvmprof::tui {

struct BrowserSettings {
  analysis::HistogramSettings histogram;
  output::ReportSettings report;
  analysis::AnnotationSettings annotation;
  std::optional<ScriptSource> recording;  // none for a live profile
  size_t max_rows = SIZE_MAX;
};

// Where the browser gets its rows: a recording, or a profile that is still growing.
class TableSource {
 public:
  enum class News : uint8_t { None, Tables, End };

  virtual ~TableSource() = default;

  virtual resolve::SymbolStore& store() = 0;
  virtual analysis::Filter& filter() = 0;
  // The profile is made with_zoom_keys(), and may change only in refresh().
  virtual const analysis::Profile& profile() = 0;

  // Called ten times a second. News is taken in once no other view covers the browser.
  virtual News poll() { return News::None; }
  // Takes the news in. The store, the filter and the profile may be others afterwards, so the
  // browser holds nothing of them meanwhile.
  virtual void refresh(BrowserSettings& /*settings*/) {}
  // For the last line of the screen.
  virtual std::string status() const { return {}; }
  // Gets the keys that the browser has no use for, and lists them as lines of its help.
  virtual void on_key(KeyCode /*key*/, Terminal& /*terminal*/) {}
  virtual std::string_view help() const { return {}; }
};

// Adds the dimensions by which the browser zooms, whatever the sort keys are.
analysis::ProfileSettings with_zoom_keys(analysis::ProfileSettings settings);

// Returns when the user quits, or the source ends.
void browse_tables(Terminal& terminal, TableSource& source, BrowserSettings settings);

}  // namespace kvmprof::tui
