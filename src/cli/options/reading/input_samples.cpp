#include "options/reading/input_samples.h"

#include <algorithm>
#include <mutex>

#include "kvmprof/base/text.h"
#include "kvmprof/output/archive/bundle.h"

#include "messages.h"

namespace kvmprof::cli {
namespace {

void check_merging(const ChosenInputs& inputs, const resolve::ResolverSettings& resolver,
                   const analysis::FilterSettings& filter, const analysis::SortKeys& keys) {
  const resolve::EventSwitchSettings& switches = resolver.event_switch;
  inputs.refuse_if(resolver.trace.has_value(), "--itrace");
  inputs.refuse_if(!switches.on.empty(), "--switch-on");
  inputs.refuse_if(!switches.off.empty(), "--switch-off");
  inputs.refuse_if(!filter.sockets.empty(), "--socket-filter");
  for (const analysis::SortKey key : keys) {
    if (key.is_metric()) continue;
    inputs.refuse_if(analysis::needs_single_recording(*key.dimension),
                     fmt::format("the key '{}'", key.dimension->name));
  }
}

// An address of -S stands for its whole function if that starts there.
resolve::Lines lines_for(const SampleUse& use, const analysis::FilterSettings& filter) {
  const auto shows_lines = [](analysis::SortKey key) {
    return key.dimension && key.dimension->naming == analysis::Naming::Lines;
  };
  const auto is_address = [](const std::string& symbol) { return parse_hex(symbol).has_value(); };
  const bool reads = use.needs_lines || std::ranges::any_of(use.keys, shows_lines) ||
                     std::ranges::any_of(filter.symbols, is_address);
  return reads ? resolve::Lines::Read : resolve::Lines::Skip;
}

}  // namespace

class InputSamples::Opener final : public resolve::RecordingOpener {
 public:
  Opener(const ChosenInputs& inputs, ReadingOptions reading)
      : inputs_(inputs), reading_(std::move(reading)) {
    reading_.resolver.kernel_files.offered_to_several = true;
    reading_.resolver.on_progress = nullptr;
    // These hold for all recordings together, and one alone may lack what they go by.
    reading_.filter.times = {};
    reading_.filter.cpus.clear();
  }

  size_t count() const override { return inputs_.size(); }
  std::string name_of(size_t index) const override { return inputs_[index]; }

  std::unique_ptr<perfdata::RecordSource> open_source(size_t index,
                                                      Diagnostics& diagnostics) const override {
    return output::open_recording_or_bundle(inputs_[index], nullptr, diagnostics);
  }

  // Files from guests' disks are copied into one folder for all recordings.
  resolve::SampleResolver open(size_t index, size_t jobs, Diagnostics& diagnostics) const override {
    ReadingOptions reading = reading_;
    reading.input = inputs_[index];
    reading.resolver.jobs = jobs;
    std::unique_lock lock(disks_, std::defer_lock);
    if (reading.uses_noted_disks || !reading.resolver.kernel_files.guest_roots.empty()) lock.lock();
    return reading.open(diagnostics);
  }

  std::optional<resolve::Focus> focus_in(resolve::SymbolStore& store) const override {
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

 private:
  const ChosenInputs& inputs_;
  ReadingOptions reading_;
  mutable std::mutex disks_;
};

InputSamples::InputSamples(const ChosenInputs& inputs, ReadingOptions reading, const SampleUse& use,
                           Diagnostics& diagnostics, Messages& messages)
    : reading_(std::move(reading)), diagnostics_(diagnostics) {
  reading_.input = inputs.name();
  if (!inputs.are_several()) {
    // NOLINTNEXTLINE(modernize-make-unique): that would have to move the resolver
    resolver_.reset(new resolve::SampleResolver(reading_.open(diagnostics)));
    stream_ = resolver_.get();
    return;
  }
  const resolve::ResolverSettings& resolver = reading_.resolver;
  check_merging(inputs, resolver, reading_.filter, use.keys);
  opener_ = std::make_unique<Opener>(inputs, reading_);
  const resolve::MergeSettings settings{.naming = resolver.naming,
                                        .lines = lines_for(use, reading_.filter),
                                        .jobs = resolver.jobs,
                                        .on_progress = resolver.on_progress};
  merged_ = std::make_unique<resolve::MergedRecordings>(*opener_, settings, diagnostics);
  stream_ = merged_.get();
  const bool goes_by_time =
      !reading_.filter.times.text().empty() || analysis::has(use.keys, analysis::dimensions::kTime);
  if (goes_by_time && merged_->undated() > 0) {
    messages.note(
        "the time of day is unknown for {}, so each is taken to end when its file was last "
        "written; record with kvmprof, or with perf's -k mono",
        count_of(merged_->undated(), "recording"));
  }
}

InputSamples::~InputSamples() = default;

void InputSamples::run(resolve::SampleSink& sink) {
  stream_->run(sink);
  if (merged_ && !reading_.resolver.kernel_files.offered_to_several)
    ksyms::note_unused(merged_->unused_guest_files(), diagnostics_);
}

ksyms::UnusedGuestFiles InputSamples::unused_guest_files() const {
  return merged_ ? merged_->unused_guest_files() : resolver_->unused_guest_files();
}

}  // namespace kvmprof::cli
