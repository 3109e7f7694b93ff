// Several recordings as one stream of samples.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "kvmprof/resolve/merge/recording_series.h"

namespace kvmprof::resolve {

struct MergeSettings {
  NamingSettings naming;
  Lines lines = Lines::Skip;
  size_t jobs = 1;
  size_t buffered_samples = size_t{1} << 19;  // for each job, at 56 bytes each
  std::function<void(unsigned percent)> on_progress;
};

// Resolves each recording on its own, several at once, and hands their samples to the sink in the
// recordings' order, in terms of one MergedStore. So the result is the same for any number of jobs.
// The sink is called on several threads, but by one at a time.
//
// Of a sample's fields only the ids, the time, the mode, the address and the period arrive, and
// nothing else of the recordings does. Times are the wall clock's, and events pair by name.
class MergedRecordings final : public SampleStream {
 public:
  // Reads all headers. This and run() fail only if no recording can be read.
  MergedRecordings(const RecordingOpener& opener, MergeSettings settings, Diagnostics& diagnostics);
  ~MergedRecordings() override;

  SymbolStore& store() override;
  void run(SampleSink& sink) override;
  bool is_in_time_order() const override { return false; }

  // How many do not tell the wall clock, and are taken to end when their file was last written.
  size_t undated() const;
  // After the run: those that served no recording.
  const ksyms::UnusedGuestFiles& unused_guest_files() const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace kvmprof::resolve
