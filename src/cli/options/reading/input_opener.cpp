#include "options/reading/input_opener.h"

#include "kvmprof/base/text.h"
#include "kvmprof/output/archive/bundle.h"

#include "messages.h"

namespace kvmprof::cli {

InputOpener::InputOpener(const ChosenInputs& inputs, ReadingOptions reading)
    : inputs_(inputs), reading_(std::move(reading)) {
  reading_.resolver.kernel_files.offered_to_several = true;
  // These hold for all recordings together, and one alone may lack what they go by.
  reading_.filter.times = {};
  reading_.filter.cpus.clear();
}

std::unique_ptr<perfdata::RecordSource> InputOpener::open_source(size_t index,
                                                                 Diagnostics& diagnostics) const {
  return output::open_recording_or_bundle(inputs_[index], nullptr, diagnostics);
}

// Files from guests' disks are copied into one folder for all recordings.
resolve::SampleResolver InputOpener::open(size_t index, size_t jobs,
                                          const resolve::Progress& on_progress,
                                          Diagnostics& diagnostics) const {
  ReadingOptions reading = reading_;
  reading.input = inputs_[index];
  reading.resolver.jobs = jobs;
  reading.resolver.on_progress = on_progress;
  std::unique_lock lock(disks_, std::defer_lock);
  if (reading.uses_noted_disks || !reading.resolver.kernel_files.guest_roots.empty()) lock.lock();
  return reading.open(diagnostics);
}

std::optional<resolve::Focus> InputOpener::focus_in(resolve::SymbolStore& store) const {
  const auto filter = std::make_shared<analysis::Filter>(reading_.filter, store);
  std::optional<resolve::Focus> focus = filter->focus();
  // The focus refers to its filter, and so must keep it.
  if (focus) {
    focus->has_file = [filter, ask = std::move(focus->has_file)](resolve::FrameId frame) {
      return ask(frame);
    };
  }
  return focus;
}

void note_undated(size_t recordings, Messages& messages) {
  if (recordings == 0) return;
  messages.note(
      "the time of day is unknown for {}, so each is taken to end when its file was last "
      "written; record with kvmprof, or with perf's -k mono",
      count_of(recordings, "recording"));
}

}  // namespace kvmprof::cli
