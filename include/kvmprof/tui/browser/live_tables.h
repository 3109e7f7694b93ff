#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kvmprof/live/live_feed.h"
#include "kvmprof/output/report/report_plan.h"
#include "kvmprof/tui/browser/browser.h"

namespace kvmprof::tui {

// A live feed as the browser sees it.
class LiveTables : public TableSource {
 public:
  // `plan` is asked at each refresh, since the first guest sample brings a column with it.
  LiveTables(live::LiveFeed& feed, std::function<output::ReportPlan()> plan,
             std::function<std::vector<std::string>()> latest_notes);

  resolve::SymbolStore& store() override { return feed_.shown()->store(); }
  analysis::Filter& filter() override { return feed_.shown()->filter(); }
  const analysis::Profile& profile() override { return feed_.shown()->profile(); }

  News poll() override;
  void refresh(BrowserSettings& settings) override;
  std::string status() const override;
  void on_key(KeyCode key, Terminal& terminal) override;
  std::string_view help() const override;

 private:
  live::LiveFeed& feed_;
  std::function<output::ReportPlan()> plan_;
  std::function<std::vector<std::string>()> latest_notes_;  // since stderr is out of sight
  bool paused_ = false;
};

}  // namespace kvmprof::tui
