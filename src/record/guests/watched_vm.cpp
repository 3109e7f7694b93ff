#include "guests/watched_vm.h"

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/record/record_counters.h"

namespace kvmprof::record {
namespace {

// How long rounds wait for a watcher. Their reader has to hold all records meanwhile.
constexpr std::chrono::seconds kLongestSilence{5};

// Samples by what went wrong with them.
struct Shortfall {
  Shortfall& add(std::string_view reason, uint64_t count) {
    total += count;
    if (count > 0) reasons.push_back(fmt::format("{} {}", count, reason));
    return *this;
  }

  uint64_t total = 0;
  std::vector<std::string> reasons;
};

Shortfall samples_without_stack(const probe::ProbeCounts& counts, uint64_t untraced,
                                bool takes_stacks) {
  Shortfall missing;
  missing.add("while the vCPU was not traced", untraced);
  missing.add(
      takes_stacks ? "while no kernel or RAM was known" : "while no kernel with tasks was known",
      counts.unplanned);
  missing.add("as the vCPU had moved on", counts.moved_on);
  missing.add("in a nested guest or unknown address space", counts.foreign);
  missing.add("to keep holds rare (lower -F)", counts.spared);
  missing.add("as the first after the VM was idle", counts.woken);
  return missing;
}

double in_milliseconds(std::chrono::duration<double, std::milli> time) { return time.count(); }

}  // namespace

WatchedVm::WatchedVm(const probe::ProbeSettings& settings,
                     const std::optional<kvm::KvmMemslots>& memslots, Outlets& outlets)
    : settings_(settings),
      receiver_{.report = std::bind_front(&WatchedVm::take_report, this),
                .sample = [&outlets](Bytes sample) { ByteWriter(outlets.samples).bytes(sample); },
                .note = std::bind_front(&CrowdNotes::take, &outlets.notes),
                .table =
                    [&outlets](Bytes table) {
                      if (outlets.tables) outlets.tables->add(table);
                    }},
      sink_(outlets.sink),
      symbol_tables_(outlets.synthesizer.symbol_tables()),
      diagnostics_(outlets.diagnostics),
      timeline_(
          {.on_code = std::bind_front(&GuestSynthesizer::synthesize_code, &outlets.synthesizer),
           .on_end = std::bind_front(&RecordSink::write_extension, &sink_)}),
      probe_(settings, memslots, diagnostics_) {}

void WatchedVm::receive() {
  probe_.receive(receiver_);
  if (probe_.has_ended()) lapse();
}

void WatchedVm::check_silence(Clock::time_point now) {
  if (rests_ || now - last_heard_ <= kLongestSilence) return;
  lapse();
  probe_.kill_if_stopped();
}

void WatchedVm::note_sample(uint64_t time) {
  newest_sample_ = std::max(newest_sample_, time);
  probe_.note_sample(time);
  rouse_if_sampled();
}

// Rounds then wait again, until a poll has shown whether that sample's names still held.
void WatchedVm::rouse_if_sampled() {
  if (!rests_ || newest_sample_ <= last_poll_) return;
  rests_ = false;
  last_heard_ = Clock::now();
  probe_.rouse();
}

void WatchedVm::stop() {
  if (!probe_.has_ended()) probe_.stop(receiver_);
  lapse();
}

void WatchedVm::lapse() {
  timeline_.skip_to(sink_.earliest_date());
  timeline_.lapse();
}

void WatchedVm::take_report(probe::WatchReport report) {
  last_heard_ = Clock::now();
  last_poll_ = report.started;
  rests_ = report.rests;
  owes_from_ = report.owes_from;
  rouse_if_sampled();

  // Rounds end without waiting during a lapse or a rest, so the report may not be dated before
  // that.
  const uint64_t now = clock_time(settings_.clock);
  resumed_ = std::max(resumed_, timeline_.has_lapsed() ? now : sink_.earliest_date());
  timeline_.skip_to(sink_.earliest_date());
  report.started = std::max(report.started, resumed_);
  answered_at_ = std::min(answered_at_, resumed_);
  report.finished = std::max(report.finished, resumed_);
  if (!report.stack_method.empty()) {
    sink_.write_extension(
        perfdata::GuestStackMethod{.machine = settings_.vmm, .method = report.stack_method},
        report.started);
  }
  for (const AddressRange gone : report.gone) symbol_tables_.release(settings_.vmm, gone, now);
  for (perfdata::GuestCode& code : report.came) symbol_tables_.share(code);
  timeline_.apply(std::move(report));
}

ProbeStatus WatchedVm::status() const {
  const probe::ProbeCounts& counts = probe_.counts();
  return {.pid = probe_.has_ended() ? 0 : probe_.pid(),
          .knows_kernel = timeline_.has_code(),
          .holds = counts.holds.count(),
          .held_time = static_cast<uint64_t>(counts.holds.total().count()),
          .samples_without_stack =
              samples_without_stack(counts, untraced_, settings_.takes_stacks()).total};
}

void WatchedVm::note_stacks() const {
  const probe::ProbeCounts& counts = probe_.counts();
  if (counts.holds.count() > 0) {
    diagnostics_.status(kVcpuHolds, settings_.label, counts.holds.count(),
                        in_milliseconds(counts.holds.median()),
                        in_milliseconds(counts.holds.longest()));
  }

  const bool takes_stacks = settings_.takes_stacks();
  const Shortfall missing = samples_without_stack(counts, untraced_, takes_stacks);
  Shortfall unfinished;
  uint64_t samples = missing.total;
  for (size_t index = 0; index < unwind::kStopReasons; ++index) {
    const auto reason = static_cast<unwind::StopReason>(index);
    samples += counts.stops[index];
    if (reason == unwind::StopReason::Complete) continue;
    unfinished.add(unwind::stop_reason_name(reason), counts.stops[index]);
  }

  const auto note = [&](const ShortfallCounter& counter, const Shortfall& shortfall) {
    if (const double share = percent(shortfall.total, samples); share >= 1) {
      diagnostics_.count(counter, label(), share, samples, join(shortfall.reasons, ", "));
    }
  };
  note(takes_stacks ? kGuestStacksMissing : kGuestTasksMissing, missing);
  note(kGuestStacksUnfinished, unfinished);
  note(kGuestTasksUnknown,
       Shortfall().add("while the guest switched address spaces", counts.taskless));
  note(kGuestBuildIdsMissing,
       Shortfall().add("as its first page was swapped out or never read", counts.lacks_first_page));
  note(kGuestStackCopiesShort,
       Shortfall().add("as a page was swapped out or never touched", counts.lacks_stack_page));
}

}  // namespace kvmprof::record
