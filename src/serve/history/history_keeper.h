#pragma once

#include "kvmprof/live/live_reader.h"
#include "kvmprof/serve/server.h"

#include "history/sample_history.h"
#include "history/vm_roster.h"

namespace kvmprof::serve {

// The chain from a running recorder to the history and the roster.
class HistoryKeeper : private resolve::SampleSink {
 public:
  // Throws what kept the recorder from starting.
  HistoryKeeper(record::LiveRecorder& recorder, const ServeSettings& settings,
                Diagnostics& diagnostics);

  // Reads for a moment at most. With a pipe that was not readable, only takes note of the time.
  void read(bool is_readable);
  bool has_backlog() const { return has_backlog_; }
  bool has_ended() const { return reader_.has_ended(); }
  // One short step for the samples whose names are due. False when there are none.
  bool name_some();
  // Forgets what is too old, unless it is from `needed` on, and what there is no room for.
  void tidy(uint64_t needed);

  const perfdata::Metadata& metadata() { return reader_.resolver().metadata(); }
  SampleHistory& history() { return history_; }
  VmRoster& roster() { return roster_; }
  bool runs(const RosterVm& vm) { return vm.runs(lives()); }
  // Asks /proc about each VM first.
  const VmRoster& present_roster();

 private:
  const resolve::VmLives& lives() { return reader_.resolver().store().vm_lives(); }
  void on_sample(const resolve::ResolvedSample& sample) override;
  void on_extension(const perfdata::Extension& extension, uint64_t time) override;

  std::chrono::seconds span_;
  std::chrono::milliseconds longest_transit_;
  live::LiveReader reader_;
  SampleHistory history_;
  VmRoster roster_;
  bool has_backlog_ = false;
};

}  // namespace kvmprof::serve
