#include "options/reading/input_samples.h"

#include <algorithm>

#include "kvmprof/base/text.h"

namespace kvmprof::cli {
namespace {

void check_merging(const ChosenInputs& inputs, const resolve::ResolverSettings& resolver,
                   const analysis::FilterSettings& filter, const analysis::SortKeys& keys) {
  const resolve::EventSwitchSettings& switches = resolver.event_switch;
  inputs.refuse_if(resolver.trace.has_value(), "--itrace");
  inputs.refuse_if(!switches.on.empty(), "--switch-on");
  inputs.refuse_if(!switches.off.empty(), "--switch-off");
  inputs.refuse_if(!filter.sockets.empty(), "--socket-filter");
  for (const std::string& dso : filter.dsos) {
    if (inputs.are_several() && dso.starts_with("[guest.kernel.kallsyms.")) {
      fail_usage(
          "among several recordings {} is [guest.kernel.kallsyms]; choose the guest with --vm",
          printable(dso));
    }
  }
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
  opener_ = std::make_unique<InputOpener>(inputs, reading_);
  const resolve::MergeSettings settings{.naming = resolver.naming,
                                        .lines = lines_for(use, reading_.filter),
                                        .jobs = resolver.jobs,
                                        .on_progress = resolver.on_progress};
  merged_ = std::make_unique<resolve::MergedRecordings>(*opener_, settings, diagnostics);
  stream_ = merged_.get();
  const bool goes_by_time =
      !reading_.filter.times.text().empty() || analysis::has(use.keys, analysis::dimensions::kTime);
  if (goes_by_time) note_undated(merged_->undated(), messages);
}

void InputSamples::run(resolve::SampleSink& sink) {
  stream_->run(sink);
  if (merged_ && !reading_.resolver.kernel_files.offered_to_several)
    ksyms::note_unused(merged_->unused_guest_files(), diagnostics_);
}

ksyms::UnusedGuestFiles InputSamples::unused_guest_files() const {
  return merged_ ? merged_->unused_guest_files() : resolver_->unused_guest_files();
}

}  // namespace kvmprof::cli
