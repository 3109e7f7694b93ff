#pragma once

#include "kvmprof/events/open/control_channel.h"

#include "record_pipeline.h"

namespace kvmprof::record {

// Carries out the commands of --control on a recording. Each is acknowledged once it has taken
// effect, so a client knows what the recording holds.
class RemoteControl {
 public:
  // See ControlChannel for when.
  RemoteControl(const ControlSettings& settings, Diagnostics& diagnostics);

  int fd() const { return channel_ ? channel_->fd() : -1; }
  // Tells that all events are now on, or off.
  void confirm(bool on) const;
  // Does all that was asked since the last call. True when the recording is to end.
  bool obey(RecordPipeline& pipeline);

 private:
  void switch_events(const events::ControlCommand& command, RecordPipeline& pipeline);

  const ControlSettings& settings_;
  Diagnostics& diagnostics_;
  std::optional<events::ControlChannel> channel_;
};

}  // namespace kvmprof::record
