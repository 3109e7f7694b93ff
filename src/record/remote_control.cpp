#include "remote_control.h"

#include "kvmprof/events/events_counters.h"

namespace kvmprof::record {

RemoteControl::RemoteControl(const ControlSettings& settings, Diagnostics& diagnostics)
    : settings_(settings), diagnostics_(diagnostics) {
  if (settings.ends) channel_.emplace(*settings.ends, diagnostics);
}

void RemoteControl::confirm(bool on) const {
  using enum events::ControlCommand::Kind;
  settings_.confirm(events::ControlCommand{.kind = on ? Enable : Disable}.confirmation());
}

bool RemoteControl::obey(RecordPipeline& pipeline) {
  using enum events::ControlCommand::Kind;
  if (!channel_) return false;
  for (const events::ControlCommand& command : channel_->receive()) {
    if (command.kind == Enable || command.kind == Disable) switch_events(command, pipeline);
    if (command.kind == ListEvents && !settings_.list_events(pipeline.metadata(), command.argument))
      diagnostics_.count(events::kUnknownControlCommand, "evlist " + command.argument);
    if (command.kind == Snapshot) pipeline.ask_for_snapshot();
    channel_->acknowledge();
    if (command.kind == Stop) return true;
  }
  return false;
}

void RemoteControl::switch_events(const events::ControlCommand& command, RecordPipeline& pipeline) {
  const std::vector<perfdata::Event>& all = pipeline.metadata().events;
  std::vector<size_t> chosen;
  for (size_t index = 0; index < all.size(); ++index) {
    if (command.argument.empty() || all[index].name == command.argument) chosen.push_back(index);
  }
  if (chosen.empty()) return diagnostics_.count(events::kUnknownControlEvent, command.argument);
  pipeline.set_sampling(chosen, command.kind == events::ControlCommand::Kind::Enable);
  settings_.confirm(command.confirmation());
}

}  // namespace kvmprof::record
