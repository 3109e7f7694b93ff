#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kvmprof/live/live_feed.h"
#include "kvmprof/tui/browser/browser.h"

#include "messages.h"
#include "options/reading/table_options.h"

namespace kvmprof::cli {

// A live feed as the browser sees it.
class LiveTables : public tui::TableSource {
 public:
  // `plan` is asked at each refresh, since the first guest sample brings a column with it.
  LiveTables(live::LiveFeed& feed, std::function<TableOptions::Plan()> plan, Messages& messages);

  resolve::SymbolStore& store() override { return feed_.shown()->store(); }
  analysis::Filter& filter() override { return feed_.shown()->filter(); }
  const analysis::Profile& profile() override { return feed_.shown()->profile(); }

  News poll() override;
  void refresh(tui::BrowserSettings& settings) override;
  std::string status() const override;
  void on_key(tui::KeyCode key, tui::Terminal& terminal) override;
  std::string_view help() const override;

 private:
  live::LiveFeed& feed_;
  std::function<TableOptions::Plan()> plan_;
  Messages& messages_;
  std::vector<std::string> told_;  // since stderr is out of sight
  bool paused_ = false;
};

}  // namespace kvmprof::cli
