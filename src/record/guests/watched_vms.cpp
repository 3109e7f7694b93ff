#include "guests/watched_vms.h"

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/open/kernel_limits.h"

namespace kvmprof::record {
namespace {

// What a tracer's sample may take to get from its ring to the recorder.
constexpr uint64_t kTransitNs = 50'000'000;

std::optional<probe::ProbeSampling> plan_holds(const perfdata::Event& event, bool wants_tasks,
                                               Diagnostics& diagnostics) {
  const perfdata::Attr& attr = event.attr;
  probe::ProbeSampling stacks{.attr = attr, .id = event.ids.front()};
  if (!wants_tasks && (!stacks.takes_stacks() || attr.has(perfdata::AttrFlag::ExcludeGuest))) {
    return std::nullopt;
  }
  if (const std::string_view reason = probe::unfit_for_guest_stacks(attr); !reason.empty()) {
    diagnostics.add("recording {} without {}: {}", event.name, stacks.purpose(), reason);
    return std::nullopt;
  }
  diagnostics.add("taking {}, for which each sample holds its vCPU briefly", stacks.purpose());
  if (attr.sample_max_stack > 0) {
    stacks.max_frames = attr.sample_max_stack;
  } else if (const auto limit = events::perf_sysctl("max_stack"); limit > 0) {
    stacks.max_frames = static_cast<size_t>(*limit);
  }
  return stacks;
}

}  // namespace

WatchedVms::WatchedVms(const events::RecordSettings& settings, const perfdata::Event& first_event,
                       RecordSink& sink, GuestSynthesizer& describer, Diagnostics& diagnostics)
    : settings_(settings),
      clock_(first_event.attr.clock_id),
      sink_(sink),
      describer_(describer),
      diagnostics_(diagnostics) {
  if (settings.targets.vms.empty()) return;
  stacks_ = plan_holds(first_event, settings.sampling.guest_tasks, diagnostics);
}

void WatchedVms::add(const kvm::Vm& vm, bool just_started) {
  const probe::ProbeSettings settings{
      .vmm = vm.pid,
      .label = vm.name.empty() ? std::to_string(vm.pid) : printable(vm.name),
      .clock = clock_,
      .unwind = settings_.sampling.guest_unwind,
      .just_started = just_started,
      .sampling = stacks_};
  try {
    WatchedVm& added =
        vms_.try_emplace(vm.pid, settings, sink_, describer_, diagnostics_).first->second;
    if (sampling_) added.probe().start_sampling();
  } catch (const Error& error) {
    diagnostics_.add("VM {}: {}; recording plain samples", settings.label, error.what());
  }
}

void WatchedVms::remove(int pid) {
  const auto found = vms_.find(pid);
  if (found == vms_.end()) return;
  WatchedVm& vm = found->second;
  vm.stop(received_);
  vm.note_stacks();
  lost_by_ended_ += vm.probe().counts().lost;
  vms_.erase(found);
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
}

void WatchedVms::stop() {
  if (vms_.empty()) return;
  stop_time_ = clock_time(clock_);
  for (auto& [pid, vm] : vms_) vm.probe().ask_to_stop();
  for (auto& [pid, vm] : vms_) vm.stop(received_);
}

void WatchedVms::list_descriptors(const std::function<void(int)>& visit) const {
  for (const auto& [pid, vm] : vms_) visit(vm.probe().fd());
}

void WatchedVms::receive(ByteBuffer& samples) {
  for (auto& [pid, vm] : vms_) vm.receive(received_);
  samples.clear();
  samples.swap(received_);
}

bool WatchedVms::admit_traced(const perfdata::Sample& sample) const {
  const std::vector<int>& cpus = settings_.targets.cpus;
  return sample.time <= stop_time_ &&
         (cpus.empty() || std::ranges::binary_search(cpus, sample.cpu));
}

bool WatchedVms::admit_untraced(const perfdata::Sample& sample) {
  if (!stacks_) return true;
  const auto found = vms_.find(sample.pid);
  if (found == vms_.end()) return true;
  WatchedVm& vm = found->second;
  if (vm.probe().covers(sample.tid, sample.time)) return false;
  if (perfdata::is_guest(sample.mode)) vm.count_untraced_sample();
  return true;
}

// The end of a round lets a reader go on up to the end of the one before, so all that the probes
// have to say of that time must be written.
bool WatchedVms::try_end_round() {
  if (settings_.targets.vms.empty()) return true;
  const uint64_t now = clock_time(clock_);
  uint64_t settled = now;
  for (const auto& [pid, vm] : vms_) settled = std::min(settled, vm.settled_until());
  if (settled < last_round_end_ + kTransitNs) return false;
  last_round_end_ = now;
  return true;
}

uint64_t WatchedVms::lost_samples() const {
  uint64_t lost = lost_by_ended_;
  for (const auto& [pid, vm] : vms_) lost += vm.probe().counts().lost;
  return lost;
}

void WatchedVms::note_stacks() const {
  for (const auto& [pid, vm] : vms_) vm.note_stacks();
}

}  // namespace kvmprof::record
