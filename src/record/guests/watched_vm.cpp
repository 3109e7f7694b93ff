#include "guests/watched_vm.h"

#include <algorithm>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/text.h"
#include "kvmprof/record/record_counters.h"

namespace kvmprof::record {
namespace {

// How long rounds wait for a watcher. Their reader has to hold all records meanwhile.
constexpr std::chrono::seconds kLongestSilence{5};

// Samples by what went wrong with them.
class Shortfall {
 public:
  void add(std::string_view reason, uint64_t count) {
    if (count == 0) return;
    total_ += count;
    reasons_.push_back(fmt::format("{} {}", count, reason));
  }

  uint64_t total() const { return total_; }

  void note(std::string_view vm, const ShortfallCounter& counter, uint64_t samples,
            Diagnostics& diagnostics) const {
    if (const double share = percent(total_, samples); share >= 1) {
      diagnostics.count(counter, vm, share, samples, join(reasons_, ", "));
    }
  }

 private:
  uint64_t total_ = 0;
  std::vector<std::string> reasons_;
};

double in_milliseconds(std::chrono::duration<double, std::milli> time) { return time.count(); }

}  // namespace

WatchedVm::WatchedVm(const probe::ProbeSettings& settings, RecordSink& sink,
                     GuestSynthesizer& synthesizer, Diagnostics& diagnostics)
    : pid_(settings.vmm),
      label_(settings.label),
      clock_(settings.clock),
      takes_stacks_(settings.takes_stacks()),
      sink_(sink),
      diagnostics_(diagnostics),
      timeline_({.on_code = std::bind_front(&GuestSynthesizer::synthesize_code, &synthesizer),
                 .on_end = std::bind_front(&RecordSink::write_extension, &sink)}),
      probe_(settings, diagnostics) {}

probe::Probe::Receiver WatchedVm::receiver(ByteBuffer& samples) {
  return {.report = std::bind_front(&WatchedVm::take_report, this),
          .sample = [&samples](Bytes sample) { ByteWriter(samples).bytes(sample); }};
}

void WatchedVm::receive(ByteBuffer& samples) {
  if (probe_.has_ended()) return;
  // Read first: were we suspended after receiving, it would look like the watcher's silence.
  const Clock::time_point now = Clock::now();
  probe_.receive(receiver(samples));
  if (probe_.has_ended() || now - last_heard_ > kLongestSilence) timeline_.lapse();
}

void WatchedVm::stop(ByteBuffer& samples) {
  if (!probe_.has_ended()) probe_.stop(receiver(samples));
  timeline_.lapse();
}

void WatchedVm::take_report(probe::WatchReport report) {
  answered_ = true;
  last_heard_ = Clock::now();
  // During a lapse rounds end without waiting, so the report may not be dated before now.
  if (timeline_.has_lapsed()) resumed_ = clock_time(clock_);
  report.started = std::max(report.started, resumed_);
  report.finished = std::max(report.finished, resumed_);
  if (!report.stack_method.empty()) {
    sink_.write_extension(
        perfdata::GuestStackMethod{.machine = pid_, .method = report.stack_method}, report.started);
  }
  timeline_.apply(std::move(report));
}

void WatchedVm::note_stacks() const {
  const probe::ProbeCounts& counts = probe_.counts();
  if (counts.holds.count() > 0) {
    diagnostics_.status(kVcpuHolds, label_, counts.holds.count(), in_milliseconds(counts.holds.median()), in_milliseconds(counts.holds.longest()));
  }

  Shortfall missing;
  missing.add("while the vCPU was not traced", untraced_);
  missing.add(
      takes_stacks_ ? "while no kernel or RAM was known" : "while no kernel with tasks was known",
      counts.unplanned);
  missing.add("as the vCPU had moved on", counts.moved_on);
  missing.add("in a nested guest or unknown address space", counts.foreign);
  missing.add("to keep holds rare (lower -F)", counts.spared);
  Shortfall unfinished;
  uint64_t complete = 0;
  for (size_t index = 0; index < unwind::kStopReasons; ++index) {
    const auto reason = static_cast<unwind::StopReason>(index);
    if (reason == unwind::StopReason::Complete) {
      complete = counts.stops[index];
    } else {
      unfinished.add(unwind::stop_reason_name(reason), counts.stops[index]);
    }
  }
  const uint64_t samples = complete + unfinished.total() + missing.total();
  missing.note(label_, takes_stacks_ ? kGuestStacksMissing : kGuestTasksMissing, samples, diagnostics_);
  unfinished.note(label_, kGuestStacksUnfinished, samples, diagnostics_);

  const auto note = [&](const ShortfallCounter& counter, std::string_view reason, uint64_t count) {
    Shortfall shortfall;
    shortfall.add(reason, count);
    shortfall.note(label_, counter, samples, diagnostics_);
  };
  note(kGuestTasksUnknown, "while the guest switched address spaces", counts.taskless);
  note(kGuestBuildIdsMissing, "as its first page was swapped out or never read",
       counts.lacks_first_page);
  note(kGuestStackCopiesShort, "as a page was swapped out or never touched",
       counts.lacks_stack_page);
}

}  // namespace kvmprof::record
