#include "guests/watched_vms.h"

#include <sys/epoll.h>

#include <thread>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/events/open/kernel_limits.h"
#include "kvmprof/record/record_counters.h"

namespace kvmprof::record {
namespace {

// What a tracer's sample may take to get from its ring to the recorder.
constexpr uint64_t kTransitNs = 50'000'000;
constexpr std::chrono::milliseconds kLongestWaitForTracers{500};
constexpr std::chrono::milliseconds kMemslotInterval{200};
// A search that takes longer, as in a guest that is swapped out, no longer keeps others waiting.
constexpr std::chrono::seconds kLongestTurn{10};

size_t lanes_for_searches() { return std::clamp(std::thread::hardware_concurrency() / 4, 2U, 8U); }

probe::ProbeSampling sampling_of(const perfdata::Event& event) {
  probe::ProbeSampling sampling{.attr = event.attr, .id = event.ids.front()};
  if (event.attr.sample_max_stack > 0) {
    sampling.max_frames = event.attr.sample_max_stack;
  } else if (const auto limit = events::perf_sysctl("max_stack"); limit > 0) {
    sampling.max_frames = static_cast<size_t>(*limit);
  }
  return sampling;
}

std::optional<probe::ProbeSampling> plan_holds(const perfdata::Event& event,
                                               Diagnostics& diagnostics) {
  const probe::ProbeSampling stacks = sampling_of(event);
  if (const std::string_view reason = probe::unfit_for_guest_stacks(event.attr); !reason.empty()) {
    diagnostics.count(kEventCannotHold, event.name, stacks.purpose(), reason);
    return std::nullopt;
  }
  diagnostics.count(kSamplesHoldVcpus, stacks.purpose());
  return stacks;
}

}  // namespace

WatchedVms::WatchedVms(const RecordSettings& settings, const events::EventPlan& plan,
                       RecordSink& sink, GuestSynthesizer& synthesizer, Diagnostics& diagnostics)
    : settings_(settings),
      clock_(plan.events.front().attr.clock_id),
      outlets_{.sink = sink, .synthesizer = synthesizer, .diagnostics = diagnostics},
      probed_event_(plan.event_with(events::EventRole::HoldsVcpus)),
      entry_event_(plan.event_with(events::EventRole::VcpuEntry)),
      wait_event_(plan.event_with(events::EventRole::GuestOffCpu)),
      queue_(lanes_for_searches()) {
  if (probed_event_) stacks_ = plan_holds(plan.events[*probed_event_], diagnostics);
  if (wait_event_) waits_ = sampling_of(plan.events[*wait_event_]);
  if (settings.targets.vms.empty()) return;
  readable_probes_ = UniqueFd(epoll_create1(EPOLL_CLOEXEC));
  if (!readable_probes_) fail_errno("cannot wait for probes");
}

void WatchedVms::add(const kvm::Vm& vm, bool just_started) {
  queue_.add({.vmm = vm.pid,
              .label = vm.name.empty() ? std::to_string(vm.pid) : printable(vm.name),
              .clock = clock_,
              .unwind = settings_.guest_unwind,
              .just_started = just_started,
              .copies_files = settings_.copies_guest_files,
              .explains_exits = entry_event_.has_value(),
              .sampling = stacks_,
              .waits = waits_,
              .keeps_idle_kernel_threads = settings_.keeps_idle_kernel_threads});
  if (!just_started) early_samples_[vm.pid] = 0;
}

void WatchedVms::start_probes() {
  const auto takes_a_turn = [now = Clock::now()](const auto& entry) {
    return !entry.second.has_answered() && now - entry.second.started() < kLongestTurn;
  };
  if (queue_.size() == 0 && std::ranges::none_of(vms_, takes_a_turn)) return outlets_.notes.flush();
  const bool take_turns = !are_few();
  if (take_turns && queue_.size() > 0 && !outlets_.tables)
    outlets_.tables = probe::TablePool::create();
  while (queue_.size() > 0) {
    const auto searches = take_turns ? std::ranges::count_if(vms_, takes_a_turn) : 0;
    std::optional<probe::ProbeSettings> next = queue_.take_next(static_cast<size_t>(searches));
    if (!next) return;
    start_probe(std::move(*next));
  }
}

void WatchedVms::start_probe(probe::ProbeSettings settings) try {
  const int pid = settings.vmm;
  if (events::spare_descriptors() < kDescriptorsPerProbe)
    fail("{}", events::explain_descriptor_limit());
  if (!memslots_) memslots_.emplace();
  if (outlets_.tables) settings.table_pool = outlets_.tables->fd();
  probe::Probe& probe =
      vms_.try_emplace(pid, settings, memslots_->read(pid), outlets_).first->second.probe();
  epoll_event readable{.events = EPOLLIN, .data = {.fd = pid}};
  if (epoll_ctl(readable_probes_.get(), EPOLL_CTL_ADD, probe.fd(), &readable) != 0) {
    const std::string cause = errno_text(errno);
    vms_.erase(pid);
    fail("cannot wait for its probe: {}", cause);
  }
  if (sampled_ != probe::Probe::Sampled()) probe.set_sampling(sampled_);
} catch (const Error& error) {
  outlets_.diagnostics.count(kProbeNotStarted, settings.label, error.what());
}

void WatchedVms::remove(int pid) {
  queue_.remove(pid);
  if (memslots_) memslots_->forget(pid);  // also when its probe never started
  const auto found = vms_.find(pid);
  if (found == vms_.end()) return;
  WatchedVm& vm = found->second;
  vm.stop();
  vm.note_stacks();
  lost_by_ended_ += vm.probe().counts().lost;
  cpu_time_of_ended_ += vm.probe().cpu_time();
  vms_.erase(found);
  outlets_.synthesizer.symbol_tables().release(pid, {0, UINT64_MAX}, clock_time(clock_));
}

std::vector<std::string> WatchedVms::unanswered() const {
  std::vector<std::string> labels;
  for (const auto& [pid, vm] : vms_) {
    if (!vm.has_answered()) labels.push_back(vm.label());
  }
  return labels;
}

void WatchedVms::set_sampling(const std::function<bool(size_t event)>& is_on) {
  sampled_ = {.holds = probed_event_ && is_on(*probed_event_),
              .waits = wait_event_ && is_on(*wait_event_)};
  for (auto& [pid, vm] : vms_) vm.probe().set_sampling(sampled_);
  const auto limit = Clock::now() + kLongestWaitForTracers;
  for (const auto& [pid, vm] : vms_) {
    while (vm.probe().is_switching() && Clock::now() < limit) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
}

void WatchedVms::follow_memslots() {
  const auto now = Clock::now();
  if (now < next_memslots_) return;
  next_memslots_ = now + kMemslotInterval;
  for (auto& [pid, vm] : vms_) {
    if (!vm.rests()) vm.probe().update_memslots(memslots_->read(pid));
  }
}

void WatchedVms::stop() {
  if (vms_.empty()) return;
  stop_time_ = clock_time(clock_);
  for (auto& [pid, vm] : vms_) vm.probe().ask_to_stop();
  for (auto& [pid, vm] : vms_) vm.stop();
  outlets_.notes.flush();
}

void WatchedVms::drain(events::DrainedRecords& batch) {
  // Read first: were we suspended after receiving, it would look like a watcher's silence.
  const Clock::time_point now = Clock::now();
  std::vector<epoll_event> ready(vms_.size() + 1);
  const int count =
      epoll_wait(readable_probes_.get(), ready.data(), static_cast<int>(ready.size()), 0);
  ready.resize(static_cast<size_t>(std::max(count, 0)));
  for (const epoll_event& event : ready) {
    const int pid = event.data.fd;
    if (const auto found = vms_.find(pid); found != vms_.end()) found->second.receive();
  }
  for (auto& [pid, vm] : vms_) vm.check_silence(now);
  batch.samples.clear();
  batch.samples.swap(outlets_.samples);
}

bool WatchedVms::admits(size_t event, const perfdata::Sample& sample, bool is_own) {
  // A waiting task is on no CPU, and is no sign of a VM at work.
  if (event == wait_event_) return true;
  const auto found = vms_.find(sample.pid);
  WatchedVm* const vm = found == vms_.end() ? nullptr : &found->second;
  if (vm) vm->note_sample(sample.time);
  // A tracer follows its thread to every CPU, and stops a little later than the recorder's events.
  if (is_own) {
    const std::vector<int>& cpus = settings_.targets.cpus;
    return sample.time <= stop_time_ &&
           (cpus.empty() || std::ranges::binary_search(cpus, sample.cpu));
  }
  // The recorder's own sample must not count time that a tracer has counted.
  const bool is_probed = vm && stacks_ && event == probed_event_;
  if (is_probed && vm->probe().covers(sample.tid, sample.time)) return false;
  if (!perfdata::is_guest(sample.mode) && event != entry_event_) return true;
  if (vm ? !vm->had_answered_at(sample.time) : queue_.count_guest_sample(sample.pid)) {
    if (const auto early = early_samples_.find(sample.pid); early != early_samples_.end())
      ++early->second;
  } else if (is_probed) {
    vm->count_untraced_sample();
  }
  return true;
}

void WatchedVms::note_stacks() const {
  for (const auto& [pid, vm] : vms_) vm.note_stacks();
  uint64_t samples = 0;
  size_t vms = 0;
  for (const auto& [pid, early] : early_samples_) {
    samples += early;
    vms += early > 0 ? 1 : 0;
  }
  if (samples > 0) outlets_.diagnostics.count(kSampledBeforeItsTurn, samples, vms);
}

void WatchedVms::describe_probes(RecorderStatus& status) const {
  status.probes_cpu_time = cpu_time_of_ended_;
  for (const auto& [pid, vm] : vms_) {
    status.probes_cpu_time += vm.probe().cpu_time();
    status.probes[pid] = vm.status();
  }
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
