#pragma once

#include <memory>

#include "kvmprof/analysis/table/sort_keys.h"
#include "kvmprof/resolve/merge/merged_recordings.h"

#include "options/reading/input_opener.h"

namespace kvmprof::cli {

// What a command is going to ask of the samples, since merging keeps no more than that.
struct SampleUse {
  analysis::SortKeys keys;
  bool needs_lines = false;  // or offsets in functions, for more than those keys
};

// The samples of a command's inputs: those of a single recording as they are, and those of several
// merged by name.
class InputSamples final : public resolve::SampleStream {
 public:
  // Throws UsageError for an option or a key that needs a single recording.
  InputSamples(const ChosenInputs& inputs, ReadingOptions reading, const SampleUse& use,
               Diagnostics& diagnostics, Messages& messages);

  resolve::SymbolStore& store() override { return stream_->store(); }
  void run(resolve::SampleSink& sink) override;
  bool is_in_time_order() const override { return stream_->is_in_time_order(); }

  // Only if there is a single recording.
  resolve::SampleResolver& resolver() { return *resolver_; }
  // As SampleResolver has it.
  ksyms::UnusedGuestFiles unused_guest_files() const;

 private:
  ReadingOptions reading_;
  Diagnostics& diagnostics_;
  std::unique_ptr<resolve::SampleResolver> resolver_;
  std::unique_ptr<InputOpener> opener_;
  std::unique_ptr<resolve::MergedRecordings> merged_;
  resolve::SampleStream* stream_ = nullptr;
};

}  // namespace kvmprof::cli
