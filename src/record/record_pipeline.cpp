#include "record_pipeline.h"

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/catalog/tracefs.h"
#include "kvmprof/events/open/kernel_limits.h"
#include "kvmprof/record/host/this_machine.h"

namespace kvmprof::record {
namespace {

perfdata::Metadata describe_run(const events::RecordSettings& settings,
                                const events::EventSet& events) {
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
                            Diagnostics& diagnostics) {
  HostKernel kernel = read_host_kernel(cache, metadata.os_release);
  const bool sampled = std::ranges::any_of(metadata.events, [](const perfdata::Event& event) {
    return !event.attr.has(perfdata::AttrFlag::ExcludeKernel);
  });
  if (sampled && kernel.facts.text.empty()) {
    diagnostics.add(
        "kernel samples will lack names: /proc/kallsyms shows no addresses, and "
        "kernel.kptr_restrict is {}; run as root with it at 0 or 1",
        read_line("/proc/sys/kernel/kptr_restrict"));
  }
  return kernel;
}

}  // namespace

RecordPipeline::RecordPipeline(const events::RecordSettings& settings,
                               std::vector<ksyms::GuestKernel> guest_kernels,
                               const events::Targets& targets, events::EventSet& events,
                               OutputFile& output, Diagnostics& diagnostics)
    : settings_(settings),
      targets_(targets),
      events_(events),
      diagnostics_(diagnostics),
      is_stream_(output.is_stream()),
      cache_(settings.buildid_dir, diagnostics),
      metadata_(describe_run(settings, events)),
      files_(settings, output, metadata_, diagnostics),
      sink_(files_, metadata_.events, events.defers_stacks()),
      host_(sink_, metadata_.events.front().attr,
            find_host_kernel(metadata_, cache_.cache(), diagnostics), events::spare_descriptors()),
      guests_(sink_, std::move(guest_kernels), settings.sampling.build_ids_in_maps),
      vms_(settings, metadata_.events.front(), sink_, guests_, diagnostics),
      scout_(settings.targets.vms, targets.vms),
      collector_(events, sink_, host_, guests_, vms_, settings.follows_vcpus) {
  if (settings.follows_vcpus && targets.kind != events::Targets::Kind::Cpus) {
    collector_.leave_out_other_wakeups(metadata_);
  }
}

void RecordPipeline::describe_what_runs() {
  for (const kvm::Vm& vm : targets_.vms) vms_.add(vm, false);
  host_.describe_kernel();
  guests_.describe_kernels();
  if (targets_.kind == events::Targets::Kind::Command) {
    const int pid = targets_.threads.front().tid;
    sink_.write(perfdata::CommRecord{.pid = pid, .tid = pid, .name = "kvmprof-exec"});
  } else {
    describe_vms();
    describe_processes(targets_.kind == events::Targets::Kind::Cpus ? list_numbered_entries("/proc")
                                                                    : targets_.pids());
  }
  sink_.release_all();
  files_.finish_init();
  files_.flush();
}

void RecordPipeline::describe_processes(const std::vector<int>& pids) {
  size_t hidden = 0;
  for (const int pid : pids) {
    if (!host_.describe_running_process(pid)) ++hidden;
    // The rings must not overflow meanwhile. No round ends, so a reader holds their records back.
    collector_.collect();
  }
  if (hidden > 0) {
    diagnostics_.add(
        "may not read the maps of {} of {} processes, whose samples will lack names; run as root",
        hidden, pids.size());
  }
}

void RecordPipeline::describe_vms() {
  if (targets_.kind == events::Targets::Kind::Cpus) {
    for (const kvm::Vm& vm : kvm::find_running_vms().vms) guests_.describe(vm);
  }
  for (const int pid : targets_.pids()) {
    if (const std::optional<kvm::Vm> vm = kvm::describe_vm(pid)) guests_.describe(*vm);
  }
}

void RecordPipeline::write_heartbeat() {
  if (!settings_.follows_vcpus) return;
  const uint64_t now = clock_time(metadata_.events.front().attr.clock_id);
  const events::TargetSettings& chosen = settings_.targets;
  perfdata::Heartbeat beat;
  // Unless all that a vCPU does is recorded, its silence says nothing.
  if (!has_heartbeat_ && chosen.tids.empty() && chosen.cpus.empty() && chosen.cgroups.empty()) {
    beat.halted = guests_.halted_vcpus();
  }
  has_heartbeat_ = true;
  sink_.write_extension(beat, now);
}

void RecordPipeline::collect() {
  round_has_records_ |= collector_.collect();
  // A reader holds back the last round's records, which empty rounds set free.
  const bool is_awaited = settings_.live || settings_.switching;
  if (!(round_has_records_ || is_awaited) || !vms_.try_end_round()) return;
  sink_.finish_round();
  round_has_records_ = false;
}

void RecordPipeline::follow_vms() {
  const kvm::VmMonitor::VmChanges news = scout_.poll();
  if (news.ended.empty() && news.started.empty() && news.vhost_workers.empty()) return;
  // The last samples of those that ended, and the forks of those that started, are in the rings.
  collect();
  for (const int pid : news.ended) vms_.remove(pid);
  for (const kvm::Vm& vm : news.started) {
    guests_.describe(vm);
    attach_late(vm.pid);
    vms_.add(vm, true);
  }
  for (const int pid : news.vhost_workers) attach_late(pid);
}

void RecordPipeline::attach_late(int pid) {
  const bool has_events = targets_.kind == events::Targets::Kind::Cpus ||
                          targets_.processes.contains(pid) ||
                          (targets_.follow_children && collector_.saw_start_of(pid));
  if (has_events) return;
  try {
    events_.attach_late(pid, diagnostics_);
    host_.describe_running_process(pid);
  } catch (const Error& error) {
    diagnostics_.add("left out process {}, which started meanwhile: {}", pid, error.what());
  }
}

void RecordPipeline::flush() {
  if (has_heartbeat_) write_heartbeat();
  sink_.release_ready();
  save_for_a_live_reader();
  files_.flush();
  host_.tidy();
  save_in_case_of_a_kill();
}

void RecordPipeline::save_in_case_of_a_kill() {
  if (!fills_cache() || settings_.live) return;
  host_.save_kernel(cache_);
  host_.start_saving_a_file(cache_);
}

void RecordPipeline::go_on_saving() {
  if (cache_.reap_copier()) host_.start_saving_a_file(cache_);
}

// The reader of a pipe looks for a file at its first sample, and cannot wait for our end.
void RecordPipeline::save_for_a_live_reader() {
  if (is_stream_ && fills_cache()) host_.save_unreachable_files(cache_, diagnostics_);
}

void RecordPipeline::ask_for_switch() {
  files_.ask_for_switch();
  collect();
}

void RecordPipeline::switch_if_due() {
  if (!files_.switch_is_due()) return;
  // A file may be read as soon as it has its name. No round ends meanwhile, so it gets no samples.
  fill_cache([this] { collector_.collect(); });
  files_.switch_file(completed_metadata());
}

void RecordPipeline::fill_cache(const std::function<void()>& between_files) {
  if (!fills_cache() || settings_.live) return;
  host_.save_kernel(cache_);
  do between_files();
  while (host_.save_a_hit_file(cache_, diagnostics_));
  guests_.save_files(cache_);
  between_files();
}

perfdata::Metadata RecordPipeline::completed_metadata() const {
  perfdata::Metadata metadata = metadata_;
  metadata.sample_times = collector_.tally().sample_times;
  metadata.build_ids = host_.build_ids();
  std::ranges::copy(guests_.build_ids(), std::back_inserter(metadata.build_ids));
  return metadata;
}

RecordSummary RecordPipeline::finish() {
  vms_.stop();
  collect();
  collector_.add_untold_losses();
  sink_.release_all();
  save_for_a_live_reader();
  const CollectedCounts& tally = collector_.tally();
  // As at a switch, a file of a series gets its name last. Any other is best finished first.
  if (settings_.switching) fill_cache([] {});
  files_.finish(completed_metadata());
  if (!settings_.switching) fill_cache([] {});

  guests_.note_unused_kernels(diagnostics_);
  vms_.note_stacks();
  note_losses();
  return {.host_samples = tally.host_samples,
          .guest_samples = tally.guest_samples,
          .lost = tally.lost.total(),
          .size = files_.size(),
          .destination = files_.destination()};
}

void RecordPipeline::note_losses() const {
  const CollectedCounts& tally = collector_.tally();
  const uint64_t taken = tally.host_samples + tally.guest_samples;
  if (const uint64_t lost = tally.lost.samples; lost > 0) {
    diagnostics_.add(
        "lost {} ({:.1f}%) to full buffers; raise -m, or sample less often with -F or -c",
        count_of(lost, "sample"), percent(lost, lost + taken));
  }
  // A busy machine always misses a few.
  if (const double share = percent(tally.missed, tally.missed + taken); share >= 1) {
    diagnostics_.add(
        "the kernel missed {} ({:.1f}%) although the buffers had room; sample less often with -F "
        "or -c",
        count_of(tally.missed, "sample"), share);
  }
  // Those of threads that are ending, or are in the kernel when we stop, never come.
  if (const double share = percent(sink_.incomplete_stacks(), taken); share >= 1) {
    diagnostics_.add(
        "the deferred user stack of {} ({:.1f}%) did not come in time; --call-graph fp has no such "
        "gaps",
        count_of(sink_.incomplete_stacks(), "sample"), share);
  }
  if (tally.lost.sideband > 0) {
    diagnostics_.add("lost {} of processes and their maps, so some samples may lack names",
                     count_of(tally.lost.sideband, "record"));
  }
  if (tally.throttles > 0) {
    diagnostics_.add(
        "the kernel paused sampling {} to keep to kernel.perf_event_max_sample_rate ({}); sample "
        "less often with -F or -c",
        count_of(tally.throttles, "time"), events::perf_sysctl("max_sample_rate").value_or(0));
  }
}

}  // namespace kvmprof::record
