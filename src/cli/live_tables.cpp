#include "live_tables.h"

#include <utility>

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/tui/terminal/dialogs.h"

namespace kvmprof::cli {

LiveTables::LiveTables(live::LiveFeed& feed, std::function<TableOptions::Plan()> plan,
                       Messages& messages)
    : feed_(feed), plan_(std::move(plan)), messages_(messages), told_(messages.latest_notes()) {}

tui::TableSource::News LiveTables::poll() {
  feed_.read();
  told_ = messages_.latest_notes();
  if (feed_.has_ended()) return News::End;
  return feed_.is_due() && !paused_ ? News::Tables : News::None;
}

void LiveTables::refresh(tui::BrowserSettings& settings) {
  TableOptions::Plan plan = plan_();
  settings.histogram.keys = std::move(plan.histogram.keys);
  settings.histogram.order = std::move(plan.histogram.order);
  settings.report.columns = std::move(plan.report.columns);
  const std::shared_ptr<live::ProfileSnapshot> earlier = feed_.shown();
  feed_.refresh();
  auto& zoom = settings.histogram.zoom;
  resolve::StoreImporter importer(earlier->store(), store());
  if (const auto* dso = earlier->store().dso_called(zoom.dso.value_or(nullptr)))
    store().keep(dso->shared_from_this());
  if (zoom.vm) zoom.vm = importer.import(*zoom.vm);
  if (zoom.guest_thread) zoom.guest_thread->vm = importer.import(zoom.guest_thread->vm);
  told_ = messages_.latest_notes();
}

std::string LiveTables::status() const {
  std::vector<std::string> parts = {paused_ ? "paused" : feed_.rate()};
  if (feed_.past() == live::LiveFeed::Past::Vanishes) parts.emplace_back("last interval only");
  if (!told_.empty()) parts.push_back(count_of(told_.size(), "note") + ": press 'n'");
  return join(parts, " | ");
}

void LiveTables::on_key(tui::KeyCode key, tui::Terminal& terminal) {
  using Past = live::LiveFeed::Past;
  if (key == 'p') paused_ = !paused_;
  if (key == 'z') feed_.set_past(feed_.past() == Past::Fades ? Past::Vanishes : Past::Fades);
  if (key == 'n') tui::page_text(terminal, "Notes", join(told_, "\n"));
}

std::string_view LiveTables::help() const {
  return "p             pause, or go on\n"
         "z             show each interval alone, or let older ones fade\n"
         "n             notes on what was lost, skipped or assumed\n";
}

}  // namespace kvmprof::cli
