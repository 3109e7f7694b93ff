#pragma once

#include <mutex>

#include "kvmprof/resolve/merge/recording_series.h"

#include "options/reading/chosen_inputs.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {

// Opens each of several recordings as the options say.
class InputOpener final : public resolve::RecordingOpener {
 public:
  InputOpener(const ChosenInputs& inputs, ReadingOptions reading);

  size_t count() const override { return inputs_.size(); }
  std::string name_of(size_t index) const override { return inputs_[index]; }
  std::unique_ptr<perfdata::RecordSource> open_source(size_t index,
                                                      Diagnostics& diagnostics) const override;
  resolve::SampleResolver open(size_t index, size_t jobs, const resolve::Progress& on_progress,
                               Diagnostics& diagnostics) const override;
  std::optional<resolve::Focus> focus_in(resolve::SymbolStore& store) const override;

 private:
  const ChosenInputs& inputs_;
  ReadingOptions reading_;
  mutable std::mutex disks_;
};

// For a command that goes by the time of day, which so many of its recordings do not tell.
void note_undated(size_t recordings, Messages& messages);

}  // namespace kvmprof::cli
