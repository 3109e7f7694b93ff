#include "guests/watched_vms.h"

#include <thread>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/events/open/kernel_limits.h"
#include "kvmprof/record/record_counters.h"

namespace kvmprof::record {
namespace {

// What a tracer's sample may take to get from its ring to the recorder.
constexpr uint64_t kTransitNs = 50'000'000;

std::optional<probe::ProbeSampling> plan_holds(const perfdata::Event& event,
                                               Diagnostics& diagnostics) {
  const perfdata::Attr& attr = event.attr;
  probe::ProbeSampling stacks{.attr = attr, .id = event.ids.front()};
  if (const std::string_view reason = probe::unfit_for_guest_stacks(attr); !reason.empty()) {
    diagnostics.count(kEventCannotHold, event.name, stacks.purpose(), reason);
    return std::nullopt;
  }
  diagnostics.count(kSamplesHoldVcpus, stacks.purpose());
  if (attr.sample_max_stack > 0) {
    stacks.max_frames = attr.sample_max_stack;
  } else if (const auto limit = events::perf_sysctl("max_stack"); limit > 0) {
    stacks.max_frames = static_cast<size_t>(*limit);
  }
  return stacks;
}

// How long rounds wait for a watcher. Their reader has to hold all records meanwhile.
constexpr std::chrono::seconds kLongestSilence{5};

constexpr std::chrono::milliseconds kLongestWaitForTracers{500};
constexpr std::chrono::milliseconds kMemslotInterval{200};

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

double in_milliseconds(std::chrono::duration<double, std::milli> time) { return time.count(); }

}  // namespace

WatchedVm::WatchedVm(const probe::ProbeSettings& settings,
                     const std::optional<kvm::KvmMemslots>& memslots, ByteBuffer& samples,
                     RecordSink& sink, GuestSynthesizer& synthesizer, Diagnostics& diagnostics)
    : settings_(settings),
      receiver_{.report = std::bind_front(&WatchedVm::take_report, this),
                .sample = [&samples](Bytes sample) { ByteWriter(samples).bytes(sample); }},
      sink_(sink),
      diagnostics_(diagnostics),
      timeline_({.on_code = std::bind_front(&GuestSynthesizer::synthesize_code, &synthesizer),
                 .on_end = std::bind_front(&RecordSink::write_extension, &sink)}),
      probe_(settings, memslots, diagnostics) {}

void WatchedVm::receive() {
  if (probe_.has_ended()) return;
  // Read first: were we suspended after receiving, it would look like the watcher's silence.
  const Clock::time_point now = Clock::now();
  probe_.receive(receiver_);
  if (probe_.has_ended() || now - last_heard_ > kLongestSilence) timeline_.lapse();
}

void WatchedVm::stop() {
  if (!probe_.has_ended()) probe_.stop(receiver_);
  timeline_.lapse();
}

void WatchedVm::take_report(probe::WatchReport report) {
  answered_ = true;
  last_heard_ = Clock::now();
  // During a lapse rounds end without waiting, so the report may not be dated before now.
  if (timeline_.has_lapsed()) resumed_ = clock_time(settings_.clock);
  report.started = std::max(report.started, resumed_);
  report.finished = std::max(report.finished, resumed_);
  if (!report.stack_method.empty()) {
    sink_.write_extension(
        perfdata::GuestStackMethod{.machine = settings_.vmm, .method = report.stack_method},
        report.started);
  }
  timeline_.apply(std::move(report));
}

void WatchedVm::note_stacks() const {
  const probe::ProbeCounts& counts = probe_.counts();
  if (counts.holds.count() > 0) {
    diagnostics_.status(kVcpuHolds, settings_.label, counts.holds.count(),
                        in_milliseconds(counts.holds.median()),
                        in_milliseconds(counts.holds.longest()));
  }

  const bool takes_stacks = settings_.takes_stacks();
  Shortfall missing;
  missing.add("while the vCPU was not traced", untraced_);
  missing.add(
      takes_stacks ? "while no kernel or RAM was known" : "while no kernel with tasks was known",
      counts.unplanned);
  missing.add("as the vCPU had moved on", counts.moved_on);
  missing.add("in a nested guest or unknown address space", counts.foreign);
  missing.add("to keep holds rare (lower -F)", counts.spared);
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

WatchedVms::WatchedVms(const RecordSettings& settings, const events::EventPlan& plan,
                       RecordSink& sink, GuestSynthesizer& synthesizer, Diagnostics& diagnostics)
    : settings_(settings),
      clock_(plan.events.front().attr.clock_id),
      sink_(sink),
      synthesizer_(synthesizer),
      diagnostics_(diagnostics),
      probed_event_(plan.event_with(events::EventRole::HoldsVcpus)) {
  if (probed_event_) stacks_ = plan_holds(plan.events[*probed_event_], diagnostics);
}

void WatchedVms::add(const kvm::Vm& vm, bool just_started) {
  const probe::ProbeSettings settings{
      .vmm = vm.pid,
      .label = vm.name.empty() ? std::to_string(vm.pid) : printable(vm.name),
      .clock = clock_,
      .unwind = settings_.guest_unwind,
      .just_started = just_started,
      .sampling = stacks_};
  if (!memslots_) memslots_.emplace();
  try {
    WatchedVm& added = vms_.try_emplace(vm.pid, settings, memslots_->read(vm.pid), received_, sink_,
                                        synthesizer_, diagnostics_)
                           .first->second;
    if (sampling_) added.probe().start_sampling();
  } catch (const Error& error) {
    diagnostics_.count(kProbeNotStarted, settings.label, error.what());
  }
}

void WatchedVms::remove(int pid) {
  const auto found = vms_.find(pid);
  if (found == vms_.end()) return;
  WatchedVm& vm = found->second;
  vm.stop();
  vm.note_stacks();
  lost_by_ended_ += vm.probe().counts().lost;
  vms_.erase(found);
  memslots_->forget(pid);
}

std::vector<std::string> WatchedVms::unanswered() const {
  std::vector<std::string> labels;
  for (const auto& [pid, vm] : vms_) {
    if (!vm.has_answered()) labels.push_back(vm.label());
  }
  return labels;
}

void WatchedVms::start_sampling() {
  sampling_ = true;
  for (auto& [pid, vm] : vms_) vm.probe().start_sampling();
  const auto limit = std::chrono::steady_clock::now() + kLongestWaitForTracers;
  for (const auto& [pid, vm] : vms_) {
    while (vm.probe().is_attaching() && std::chrono::steady_clock::now() < limit) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
}

void WatchedVms::follow_memslots() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_memslots_) return;
  next_memslots_ = now + kMemslotInterval;
  for (auto& [pid, vm] : vms_) vm.probe().update_memslots(memslots_->read(pid));
}

void WatchedVms::stop() {
  if (vms_.empty()) return;
  stop_time_ = clock_time(clock_);
  for (auto& [pid, vm] : vms_) vm.probe().ask_to_stop();
  for (auto& [pid, vm] : vms_) vm.stop();
}

void WatchedVms::list_descriptors(const std::function<void(int)>& visit) const {
  for (const auto& [pid, vm] : vms_) visit(vm.probe().fd());
}

void WatchedVms::drain(events::DrainedRecords& batch) {
  for (auto& [pid, vm] : vms_) vm.receive();
  batch.samples.clear();
  batch.samples.swap(received_);
}

bool WatchedVms::admits(size_t event, const perfdata::Sample& sample, bool is_own) {
  // A tracer follows its thread to every CPU, and stops a little later than the recorder's events.
  if (is_own) {
    const std::vector<int>& cpus = settings_.targets.cpus;
    return sample.time <= stop_time_ &&
           (cpus.empty() || std::ranges::binary_search(cpus, sample.cpu));
  }
  // The recorder's own sample must not count time that a tracer has counted.
  const auto found = stacks_ && event == probed_event_ ? vms_.find(sample.pid) : vms_.end();
  if (found == vms_.end()) return true;
  WatchedVm& vm = found->second;
  if (vm.probe().covers(sample.tid, sample.time)) return false;
  if (perfdata::is_guest(sample.mode)) vm.count_untraced_sample();
  return true;
}

uint64_t WatchedVms::settled_until() const {
  uint64_t settled = clock_time(clock_);
  for (const auto& [pid, vm] : vms_) settled = std::min(settled, vm.settled_until());
  return settled - std::min(settled, kTransitNs);
}

events::LostCounts WatchedVms::lost() const {
  events::LostCounts lost{.samples = std::vector<uint64_t>(probed_event_.value_or(0) + 1)};
  lost.samples.back() = lost_by_ended_;
  for (const auto& [pid, vm] : vms_) lost.samples.back() += vm.probe().counts().lost;
  return lost;
}

}  // namespace kvmprof::record
