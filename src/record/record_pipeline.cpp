#include "record_pipeline.h"

#include "kvmprof/base/os/process_status.h"
#include "kvmprof/events/catalog/tracepoint_folder.h"
#include "kvmprof/events/open/kernel_limits.h"
#include "kvmprof/events/rings/wall_lead.h"
#include "kvmprof/record/record_counters.h"

namespace kvmprof::record {
namespace {

perfdata::Metadata describe_run(const RecordSettings& settings, const events::EventSet& events) {
  perfdata::Metadata metadata;
  describe_this_machine(metadata);
  metadata.events = events.file_events();
  metadata.tracing_data = events::read_tracing_data(metadata.events);
  metadata.version = settings.tool_version;
  metadata.command_line = settings.command_line;
  if (const std::optional<clockid_t> clock = settings.sampling.clock) {
    metadata.clock_resolution_ns = clock_resolution(*clock);
    metadata.clock_data = {.clock_id = static_cast<uint32_t>(*clock),
                           .wall_ns = clock_time(CLOCK_REALTIME),
                           .clock_ns = clock_time(*clock)};
  }
  return metadata;
}

HostKernel find_host_kernel(const perfdata::Metadata& metadata, const symbols::BuildIdCache& cache,
                            bool fills_cache, Diagnostics& diagnostics) {
  HostKernel kernel = read_host_kernel(cache, metadata.os_release, fills_cache);
  const bool sampled = std::ranges::any_of(metadata.events, [](const perfdata::Event& event) {
    return !event.attr.has(perfdata::AttrFlag::ExcludeKernel);
  });
  if (sampled && kernel.facts.text.empty()) {
    diagnostics.count(kKernelAddressesHidden, read_line("/proc/sys/kernel/kptr_restrict"));
  }
  return kernel;
}

std::optional<VcpuTimelineObserver::Settings> plan_timeline(const events::EventPlan& plan,
                                                            const RecordSettings& settings,
                                                            const perfdata::Metadata& metadata) {
  const events::TargetSettings& chosen = settings.targets;
  const std::optional<size_t> entries = plan.event_with(events::EventRole::VcpuEntry);
  const std::optional<size_t> wakeups = plan.event_with(events::EventRole::Wakeup);
  if (!entries || !wakeups) return std::nullopt;
  const events::PlannedEvent& wakeup = plan.events[*wakeups];
  return {
      {.clock = wakeup.attr.clock_id,
       .entries = *entries,
       .wakeups = *wakeups,
       // When the targets are whole CPUs too, every thread's wakeups were asked for.
       .woken = wakeup.whole_cpus
                    ? perfdata::TracepointFormats(metadata.tracing_data).field(wakeup.attr, "pid")
                    : std::nullopt,
       .sees_whole_vcpus = chosen.tids.empty() && chosen.cpus.empty() && chosen.cgroups.empty(),
       .may_be_cut = settings.window.has_value()}};
}

// The events of waits come last. Waits that go on cannot be cut out from among samples that stay.
Overwriting plan_overwriting(const events::SamplingSettings& sampling, events::EventSet& events) {
  const auto is_of_waits = [](const events::PlannedEvent& event) {
    return event.role == events::EventRole::HostOffCpu ||
           event.role == events::EventRole::GuestOffCpu;
  };
  Overwriting overwriting;
  bool overwrites_all = true;
  for (const events::PlannedEvent& event : events.plan().events) {
    const bool is_overwritten = is_of_waits(event)
                                    ? overwrites_all && sampling.overwrite
                                    : event.terms.overwrite.value_or(sampling.overwrite);
    overwrites_all &= is_overwritten;
    overwriting.events.push_back(is_overwritten);
  }
  for (const auto& [cpu, ring] : events.rings().samples)
    overwriting.bytes += sampling.ring_size.value_or(ring.size());
  return overwriting;
}

perfdata::Writer& writer_for_trace(const RecordSettings& settings, const events::EventPlan& plan,
                                   Destination& destination) {
  perfdata::Writer* const writer = destination.lasting_writer();
  if (writer == nullptr) {
    fail_usage(
        "a hardware trace needs `record` with one file or pipe, so no --switch-output or "
        "--overwrite; --snapshot keeps its last part");
  }
  if (plan.aux->kept == events::AuxPlan::Kept::Samples && settings.compression_level != 0)
    fail_usage("perf finds no trace in compressed samples; leave out -z or --aux-sample");
  return *writer;
}

VmSelectors vms_to_follow(const events::TargetSettings& chosen, const events::Targets& targets) {
  const bool follows_all = chosen.awaits_vms && targets.kind == events::Targets::Kind::Cpus;
  return follows_all ? VmSelectors{VmSelector("all")} : chosen.vms;
}

// A live reader is in the same process, and keeps programs open too.
size_t descriptors_to_spare(const RecordSettings& settings) {
  return events::spare_descriptors() / (settings.live ? 2 : 1);
}

}  // namespace

RecordPipeline::RecordPipeline(const RecordSettings& settings,
                               std::vector<ksyms::GuestKernel> guest_kernels,
                               events::Targets& targets, events::EventSet& events,
                               OutputFile& output, Diagnostics& diagnostics)
    : settings_(settings),
      targets_(targets),
      events_(events),
      diagnostics_(diagnostics),
      cache_(settings.buildid_dir, diagnostics),
      metadata_(describe_run(settings, events)),
      overwriting_(plan_overwriting(settings.sampling, events)),
      destination_(make_destination(settings, output, metadata_, overwriting_, diagnostics)),
      sink_(*destination_, metadata_.events, events.plan().defers_stacks()),
      rings_(events, targets.pids()),
      jit_(sink_, metadata_.events.front().attr, diagnostics),
      host_(sink_, metadata_.events.front().attr,
            find_host_kernel(metadata_, cache_.cache(), fills_cache(), diagnostics), jit_,
            settings.synthesis,
            // Only decoding tells which files a trace runs through.
            settings.listed_builds == ListedBuilds::All || events.plan().aux.has_value()),
      guests_(sink_, std::move(guest_kernels), settings.sampling.build_ids_in_maps),
      vms_(settings, events.plan(), sink_, guests_, diagnostics),
      monitor_(vms_to_follow(settings.targets, targets), targets.vms),
      collector_(metadata_.events, sink_) {
  collector_.add(rings_);
  if (events.plan().aux) {
    collector_.add(trace_.emplace(events, writer_for_trace(settings, events.plan(), *destination_),
                                  diagnostics));
  }
  if (const auto index = events.plan().event_with(events::EventRole::HostOffCpu)) {
    waits_.emplace(
        HostWaits::Settings{.index = *index,
                            .event = metadata_.events[*index],
                            .has_whole_cpus = targets.kind == events::Targets::Kind::Cpus,
                            .list_recorded_threads = [this] { return recorded_threads(); }},
        host_);
    collector_.add(static_cast<SampleSource&>(*waits_));
    collector_.add(static_cast<RecordObserver&>(*waits_));
  }
  if (!settings.targets.vms.empty()) collector_.add(vms_);
  // Ahead of the timeline, which leaves wakeups out.
  if (const auto scheduling = SchedulerEvents::of(events.plan(), metadata_)) {
    const clockid_t clock = metadata_.events.front().attr.clock_id;
    const bool holds = events.plan().event_with(events::EventRole::HoldsVcpus).has_value();
    collector_.add(steal_.emplace(*scheduling, clock, holds, sink_, guests_));
  }
  if (steal_ || settings.window) {
    const auto pace = steal_ ? VmCounterPoller::kBesideExits : VmCounterPoller::kAllTheTime;
    collector_.add(counters_.emplace(metadata_.events.front().attr.clock_id, pace, sink_, guests_));
  }
  if (const auto timeline = plan_timeline(events.plan(), settings, metadata_)) {
    collector_.add(timeline_.emplace(*timeline, sink_, guests_));
  }
  collector_.add(host_);
  collector_.add(jit_);
  if (settings.live) collector_.add(lost_exits_);
  guests_.ignore_event(events.plan().event_with(events::EventRole::GuestOffCpu));
  collector_.add(guests_);
  if (settings.sampling.with_cgroups) cgroups_.emplace(sink_);
  if (cgroups_ && settings.synthesis.cgroups) collector_.add(*cgroups_);
  if (!settings.sampling.switch_output_events.empty())
    collector_.add(switcher_.emplace(events.plan(), *destination_));
}

void RecordPipeline::synthesize_what_runs() {
  sink_.write_extension(perfdata::RecordingTraits{
      .looks_into_guests = !settings_.targets.vms.empty(),
      .wall_lead = events::measure_wall_lead(metadata_.events.front().attr),
      .labels = settings_.labels});
  for (const kvm::Vm& vm : targets_.vms) vms_.add(vm, false);
  // Among many VMs, the first samples tell which should go first.
  if (targets_.vms.size() <= WatchedVms::kFew) vms_.start_probes();
  host_.files().leave_descriptors(descriptors_to_spare(settings_), vms_.descriptors_to_come());
  host_.synthesize_kernel();
  guests_.synthesize_kernels();
  if (cgroups_ && settings_.synthesis.cgroups) cgroups_->synthesize_all();
  if (targets_.kind == events::Targets::Kind::Command) {
    const int pid = targets_.threads.front().tid;
    sink_.write(perfdata::CommRecord{.pid = pid, .tid = pid, .name = "kvmprof-exec"});
    if (settings_.sampling.with_namespaces) synthesize_namespaces(pid, pid, 0, sink_);
  } else {
    synthesize_processes();
  }
  sink_.release_all();
  destination_->finish_init();
}

void RecordPipeline::synthesize_processes() {
  const bool whole_cpus = targets_.kind == events::Targets::Kind::Cpus;
  const std::vector<int> pids = whole_cpus ? list_numbered_entries("/proc") : targets_.pids();
  if (whole_cpus || !targets_.vms.empty()) guests_.find_helpers();
  for (const int pid : pids) {
    const auto known = std::ranges::find(targets_.vms, pid, &kvm::Vm::pid);
    const std::optional<kvm::Vm> vm = known != targets_.vms.end() ? *known : kvm::describe_vm(pid);
    if (vm) guests_.synthesize(*vm);
  }
  size_t hidden = 0;
  for (const int pid : pids) {
    if (!host_.synthesize_process(pid)) ++hidden;
    // A new program must be opened while it runs. No round ends, so readers hold the records back.
    collector_.collect_sideband();
  }
  if (hidden > 0) diagnostics_.count(kProcessMapsHidden, hidden, pids.size());
}

// Only those that surely have events: any other would seem never to wake up.
std::vector<HostWaits::ThreadId> RecordPipeline::recorded_threads() const {
  std::vector<HostWaits::ThreadId> threads;
  if (!settings_.targets.cgroups.empty()) return threads;
  std::set<int> attached;
  for (const events::TargetThread& thread : targets_.threads) {
    if (thread.sampled) attached.insert(thread.tid);
  }
  for (const int pid : list_numbered_entries("/proc")) {
    const auto target = targets_.processes.find(pid);
    const bool is_target = target != targets_.processes.end();
    const bool is_command =
        targets_.kind == events::Targets::Kind::Command && attached.contains(pid);
    const bool has_inherited = is_command || (is_target && target->second.sampled) ||
                               (settings_.targets.tids.empty() && guests_.saw_start_of(pid));
    const bool is_whole =
        targets_.kind == events::Targets::Kind::Cpus || (targets_.follow_children && has_inherited);
    if (!is_whole && !is_target && !is_command) continue;
    for (const int tid : threads_of(pid)) {
      if (is_whole || attached.contains(tid)) threads.push_back({pid, tid});
    }
  }
  return threads;
}

// Probes are the first to start and the last to stop, so that no guest sample lacks its stack.
void RecordPipeline::set_sampling(std::span<const size_t> chosen, bool on) {
  const events::EventPlan& plan = events_.plan();
  const auto will_be_on = [&](size_t event) {
    const bool is_chosen = std::ranges::any_of(chosen, [&](size_t other) {
      return plan.events[other].leader == plan.events[event].leader;
    });
    return is_chosen ? on : events_.is_sampling(event);
  };
  const auto switch_events = [&] {
    for (const size_t event : chosen) events_.set_sampling(event, on);
  };
  const std::optional<size_t> waits = plan.event_with(events::EventRole::HostOffCpu);
  const bool switches_waits = waits && will_be_on(*waits) != events_.is_sampling(*waits);
  if (on) {
    vms_.set_sampling(will_be_on);
    switch_events();
    if (switches_waits) waits_->on_moment(Moment::SamplingBegan);
  } else {
    switches_waits ? waits_->pause(switch_events) : switch_events();
    vms_.set_sampling(will_be_on);
    collect();
  }
}

bool RecordPipeline::targets_have_ended() const {
  return events_.sees_bystanders() ? !monitor_.sees_any_vm() : events_.threads_have_ended();
}

void RecordPipeline::collect() {
  collector_.collect();
  collector_.try_end_round(destination_->wants_empty_rounds());
  if (settings_.sampling.shape.unbuffered) destination_->flush(*this);
}

void RecordPipeline::follow_vms() {
  vms_.start_probes();
  vms_.follow_memslots();
  const kvm::VmMonitor::VmChanges changes = monitor_.poll();
  if (changes.ended.empty() && changes.started.empty() && changes.helpers.empty()) return;
  // The last samples of those that ended, and the forks of those that started, are in the rings.
  collect();
  for (const int pid : changes.ended) {
    vms_.remove(pid);
    targets_.processes.erase(pid);  // a later process with this pid has no events
  }
  if (!changes.helpers.empty()) guests_.find_helpers();
  for (const kvm::Vm& vm : changes.started) {
    attach_late(vm.pid);
    guests_.synthesize(vm);
    if (kvm::is_among(vm, settings_.targets.vms)) vms_.add(vm, true);
  }
  for (const int pid : changes.helpers) attach_late(pid);
  host_.files().leave_descriptors(descriptors_to_spare(settings_), vms_.descriptors_to_come());
  vms_.start_probes();
}

void RecordPipeline::attach_late(int pid) {
  // Held files give way to the events and the probe of a VM, and to threads that start meanwhile.
  constexpr size_t kMoreThreads = 4;
  const size_t wanted = (threads_of(pid).size() + kMoreThreads) * events_.descriptors_per_thread();
  host_.files().leave_descriptors(events::spare_descriptors(), wanted);
  const bool has_events = targets_.kind == events::Targets::Kind::Cpus ||
                          targets_.processes.contains(pid) ||
                          (targets_.follow_children && guests_.saw_start_of(pid));
  if (has_events) return;
  try {
    // Dated, the synthesized start comes after the end of an earlier process with this pid.
    const uint64_t now = clock_time(metadata_.events.front().attr.clock_id);
    events_.attach_late(pid, diagnostics_);
    rings_.add_target(pid);
    guests_.on_process({.pid = pid, .time = now});
    host_.synthesize_process(pid, now);
    if (waits_) waits_->look_for_sleepers();
  } catch (const Error& error) {
    diagnostics_.count(kLateProcessLeftOut, pid, error.what());
  }
}

void RecordPipeline::flush() {
  for (const perfdata::TaskRecord& exit : lost_exits_.take(std::chrono::steady_clock::now()))
    collector_.write_lost_exit(exit);
  collector_.announce(Moment::Flush);
  sink_.release_ready();
  destination_->flush(*this);
  let_go_of_files();
  publish_status();
  if (!destination_->wants_switch()) return;
  if (counters_) counters_->poll();
  ask_for_switch();
}

void RecordPipeline::publish_status() {
  const auto now = std::chrono::steady_clock::now();
  if (!settings_.on_status || now < next_status_) return;
  next_status_ = now + std::chrono::seconds(1);
  const CollectedCounts& counts = collector_.counts();
  // The collector hears of the probes' losses only at the end.
  RecorderStatus status{.lost_samples = counts.lost_samples + vms_.lost().samples.back(),
                        .lost_sideband = counts.lost_sideband,
                        .throttles = counts.throttles};
  vms_.describe_probes(status);
  settings_.on_status(std::move(status));
}

void RecordPipeline::let_go_of_files() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look_at_files_) return;
  next_look_at_files_ = now + std::chrono::seconds(1);
  // A series forgets at its switches, a window at its edge, and a file lists at its end all that
  // was hit.
  using enum HostSynthesizer::Forgettable;
  const auto unless_a_series = settings_.live ? All : NotHit;
  host_.let_go_of_files(fills_cache() ? &cache_ : nullptr,
                        settings_.switching || settings_.window ? None : unless_a_series);
}

void RecordPipeline::ask_for_switch() {
  if (waits_) {
    waits_->cut();
    collector_.collect();
  }
  destination_->ask_for_switch();
  collect();
}

void RecordPipeline::ask_for_snapshot() {
  if (trace_) trace_->take_snapshot();
  if (overwriting_.is_wanted() && settings_.switching) ask_for_switch();
}

bool RecordPipeline::is_at_size_limit() const {
  if (!settings_.max_size || destination_->size() < *settings_.max_size) return false;
  diagnostics_.count(kSizeLimitReached, *settings_.max_size);
  return true;
}

void RecordPipeline::save_unreachable_files() {
  if (fills_cache()) host_.save_unreachable_files(cache_);
}

void RecordPipeline::save_in_background() {
  if (!fills_cache()) return;
  host_.save_kernel(cache_);
  host_.save_in_background(cache_);
}

bool RecordPipeline::save_large_files_in_background() {
  return fills_cache() && host_.save_large_files_in_background(cache_);
}

void RecordPipeline::save_all_files() {
  if (!fills_cache()) return;
  host_.save_kernel(cache_);
  guests_.save_files(cache_);
  // At a switch, new programs are opened between the copies.
  while (host_.save_a_hit_file(cache_)) {
    if (!has_stopped_) collector_.collect();
  }
}

void RecordPipeline::forget_unused(RotationPreamble& preamble) {
  host_.forget_unused(preamble);
  guests_.forget_unused(preamble);
  if (cgroups_) cgroups_->forget_unused(preamble);
}

perfdata::Metadata RecordPipeline::completed_metadata() const {
  perfdata::Metadata metadata = metadata_;
  metadata.sample_times = collector_.counts().sample_times;
  if (settings_.listed_builds == ListedBuilds::None) return metadata;
  metadata.build_ids = host_.build_ids();
  std::ranges::copy(guests_.build_ids(), std::back_inserter(metadata.build_ids));
  return metadata;
}

void RecordPipeline::abandon() {
  has_stopped_ = true;
  destination_->abandon(*this);
}

RecordSummary RecordPipeline::finish() {
  has_stopped_ = true;
  vms_.stop();
  if (trace_) trace_->stop();
  if (waits_) {
    collector_.collect();
    waits_->finish();
  }
  collect();
  jit_.finish();
  collector_.write_untold_losses();
  sink_.release_all();
  destination_->finish(*this);

  guests_.note_unused_kernels(diagnostics_);
  vms_.note_stacks();
  if (trace_) trace_->note_gaps();
  note_losses();
  const CollectedCounts& counts = collector_.counts();
  const SampleCounts gone = destination_->overwritten();
  if (gone.host + gone.guest > 0)
    diagnostics_.count(kSamplesOverwritten, gone.host + gone.guest, overwriting_.bytes);
  return {.host_samples = counts.host_samples - gone.host,
          .guest_samples = counts.guest_samples - gone.guest,
          .lost = counts.lost_samples + counts.lost_sideband,
          .size = destination_->size(),
          .destination = destination_->name(),
          .build_ids = host_.build_ids()};
}

void RecordPipeline::note_losses() const {
  const CollectedCounts& counts = collector_.counts();
  const uint64_t taken = counts.host_samples + counts.guest_samples + rings_.bystanders_samples() +
                         (waits_ ? waits_->switches() : 0);
  if (const uint64_t lost = counts.lost_samples; lost > 0) {
    diagnostics_.count(kLostSamples, lost, percent(lost, lost + taken));
  }
  // A busy machine always misses a few.
  if (const double share = percent(counts.missed, counts.missed + taken); share >= 1) {
    diagnostics_.count(kMissedSamples, counts.missed, share);
  }
  // The user halves of threads that are ending, or are in the kernel when we stop, never come.
  if (const double share = percent(sink_.incomplete_stacks(), taken); share >= 1) {
    diagnostics_.count(kUserStacksOverdue, sink_.incomplete_stacks(), share);
  }
  if (waits_ && waits_->has_gaps()) diagnostics_.count(kWaitsCutShort);
  if (counts.lost_sideband > 0) diagnostics_.count(kLostSideband, counts.lost_sideband);
  if (counts.throttles > 0) {
    diagnostics_.count(kThrottled, counts.throttles,
                       events::perf_sysctl("max_sample_rate").value_or(0));
  }
}

}  // namespace kvmprof::record
