#include "kvmprof/tui/browser/live_tables.h"

#include <utility>

#include "kvmprof/base/text.h"
#include "kvmprof/tui/terminal/dialogs.h"

namespace kvmprof::tui {

LiveTables::LiveTables(live::LiveFeed& feed, std::function<output::ReportPlan()> plan,
                       std::function<std::vector<std::string>()> latest_notes)
    : feed_(feed), plan_(std::move(plan)), latest_notes_(std::move(latest_notes)) {
  latest_notes_();  // notes are kept only from the first call on
}

TableSource::News LiveTables::poll() {
  feed_.read();
  if (feed_.has_ended()) return News::End;
  return feed_.is_due() && !paused_ ? News::Tables : News::None;
}

void LiveTables::refresh(BrowserSettings& settings) {
  output::ReportPlan plan = plan_();
  settings.histogram.keys = std::move(plan.histogram.keys);
  settings.histogram.order = std::move(plan.histogram.order);
  settings.report.columns = std::move(plan.report.columns);
  feed_.refresh();
}

std::string LiveTables::status() const {
  std::vector<std::string> parts = {paused_ ? "paused" : feed_.rate()};
  if (feed_.past() == live::LiveFeed::Past::Vanishes) parts.emplace_back("last interval only");
  if (const size_t notes = latest_notes_().size())
    parts.push_back(count_of(notes, "note") + ": press 'n'");
  return join(parts, " | ");
}

void LiveTables::on_key(KeyCode key, Terminal& terminal) {
  using Past = live::LiveFeed::Past;
  if (key == 'p') paused_ = !paused_;
  if (key == 'z') feed_.set_past(feed_.past() == Past::Fades ? Past::Vanishes : Past::Fades);
  if (key == 'n') page_text(terminal, "Notes", join(latest_notes_(), "\n"));
}

std::string_view LiveTables::help() const {
  return "p             pause, or go on\n"
         "z             show each interval alone, or let older ones fade\n"
         "n             notes on what was lost, skipped or assumed\n";
}

}  // namespace kvmprof::tui
