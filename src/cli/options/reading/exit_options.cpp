#include "options/reading/exit_options.h"

#include <algorithm>
#include <array>

#include <absl/strings/str_join.h>

#include "kvmprof/analysis/table/sort_keys.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "messages.h"
#include "options/reading/input_opener.h"
#include "options/recording/recording_options.h"

namespace kvmprof::cli {
namespace {

constexpr auto kEvents =
    std::to_array<Choice<analysis::KvmEventKind>>({{"vmexit", analysis::KvmEventKind::Exit},
                                                   {"mmio", analysis::KvmEventKind::Mmio},
                                                   {"ioport", analysis::KvmEventKind::Port},
                                                   {"msr", analysis::KvmEventKind::Msr}});

constexpr auto kKeys =
    std::to_array<Choice<analysis::ExitKey>>({{"reason", analysis::ExitKey::Reason},
                                              {"vm", analysis::ExitKey::Vm},
                                              {"vcpu", analysis::ExitKey::Vcpu},
                                              {"port", analysis::ExitKey::Port},
                                              {"address", analysis::ExitKey::Address},
                                              {"msr", analysis::ExitKey::Msr},
                                              {"sym", analysis::ExitKey::Symbol},
                                              {"symbol", analysis::ExitKey::Symbol},
                                              {"device", analysis::ExitKey::Device},
                                              {"comm", analysis::ExitKey::Comm},
                                              {"host", analysis::ExitKey::Host},
                                              {"label", analysis::ExitKey::Labels}});

// "time" is the mean, as in perf 6.1. The last three are those of later versions.
constexpr auto kOrders =
    std::to_array<Choice<analysis::ExitOrder>>({{"sample", analysis::ExitOrder::Count},
                                                {"time", analysis::ExitOrder::Mean},
                                                {"total", analysis::ExitOrder::Total},
                                                {"min_t", analysis::ExitOrder::Shortest},
                                                {"mean_t", analysis::ExitOrder::Mean},
                                                {"max_t", analysis::ExitOrder::Longest}});

void choose_exit_keys(std::string_view list, analysis::ExitSettings& settings) {
  settings.keys.clear();
  settings.label_keys.clear();
  for (const std::string_view key : split(list, ',')) {
    if (key.starts_with("label:")) {
      settings.keys.push_back(analysis::ExitKey::OneLabel);
      settings.label_keys.emplace_back(
          analysis::parse_sort_keys(key, {}).front().dimension->label_key);
    } else {
      settings.keys.push_back(choose(kKeys, key).value);
    }
  }
}

// Among several recordings, --time is the time of day.
analysis::ExitSettings on_own_clock(analysis::ExitSettings settings, const perfdata::Metadata& all,
                                    const perfdata::Metadata& recording) {
  analysis::TimeRanges& times = settings.filter.times;
  if (times.text().empty()) return settings;
  const std::optional<uint64_t> lead = resolve::lead_of_wall_clock(recording);
  if (!lead) fail("--time needs the time of day or of the last sample, which it does not tell");
  times = times.on_clock_behind(all, *lead);
  return settings;
}

// A loss that is told only after the records around it needs a second pass that foreknows it.
void profile_exits(const auto& open, const auto& settings_for, bool can_read_again,
                   const auto& visit) {
  for (std::vector<analysis::LossGap> foreknown;;) {
    resolve::SampleResolver resolver = open();
    analysis::ExitProfile profile(settings_for(resolver.metadata()), resolver.store(), foreknown);
    resolver.run(profile);
    profile.settle();
    if (!can_read_again || !foreknown.empty() || profile.late_gaps().empty())
      return visit(profile, resolver);
    foreknown = profile.late_gaps();
  }
}

}  // namespace

void ExitTableOptions::declare(Options& options) {
  options.choice("--event", "KIND", "what to time: {} (default: vmexit)", kEvents, exits.timed);
  options.words("-s,--sort", "KEYS", "what makes a row: {} (default: reason)", choice_names(kKeys),
                [this](std::string_view text) { choose_exit_keys(text, exits); });
  options.choice("-k,--key", "FIGURE",
                 "what to order by: {}; sample, the default, is the count, and time the mean",
                 kOrders, report.order);
  options.value("--vcpu", "N", "only the vCPUs with this number", [this](std::string_view text) {
    exits.vcpu =
        text == "-1" ? std::nullopt : std::optional<int32_t>(integer_value(text, 0, INT32_MAX));
  });
  options.inert("--stdio", "the output is always text");
  options.flag("--steal", "list who ran while each VM's vCPUs waited for a CPU",
               [this](bool on) { lists_takers = on; });
  options.yield_abbreviations();
  options.flag("--exclude-steal", "take steal out of the times of exits", exits.excludes_steal);
  options.yield_abbreviations();
  options.flag("--split", "show how much of each row's time was KVM's, the VMM's and steal",
               report.splits_times);
  options.yield_abbreviations();
}

void ExitTableOptions::complete(const Context& context, resolve::ResolverSettings& resolver) {
  report.as_perf = context.kvm.has_value();
  if (report.as_perf && !exits.keys.empty()) {
    fail_usage("perf's table has no --sort; 'kvmprof exits' takes it");
  }
  if (report.as_perf && report.splits_times) {
    fail_usage("perf's table has no --split; 'kvmprof exits' takes it");
  }
  for (const auto& [name, kind] : kEvents) {
    const bool is_other_access = exits.timed != analysis::KvmEventKind::Exit &&
                                 kind != analysis::KvmEventKind::Exit && kind != exits.timed;
    if (is_other_access && std::ranges::count(exits.keys, analysis::key_for(kind)) > 0) {
      fail_usage("--sort has a key for {} accesses, which this --event leaves out", name);
    }
  }
  if (exits.keys.empty()) exits.keys = {analysis::key_for(exits.timed)};
  const bool shows_code = std::ranges::count(exits.keys, analysis::ExitKey::Symbol) > 0;
  resolver.resolved = shows_code ? resolve::Resolved::Exits : resolve::Resolved::None;
  resolver.stacks = false;
}

void ExitTableOptions::name_targets(const std::vector<int>& pids, const VmSelectors& vms) {
  if (!pids.empty()) {
    report.whose = "pid(s) " + absl::StrJoin(pids, ",");
  } else if (!vms.empty() && std::ranges::none_of(vms, &VmSelector::is_all)) {
    report.whose = "VM(s) " + listed(vms);
  }
}

void read_exits(const ReadingOptions& reading, const analysis::ExitSettings& settings,
                Context& context, const ExitsVisitor& visit) {
  profile_exits([&] { return reading.open(context.diagnostics); },
                [&](const perfdata::Metadata& /*recording*/) { return settings; },
                reading.can_be_read_again(),
                [&](const analysis::ExitProfile& profile, resolve::SampleResolver& resolver) {
                  if (!reading.can_be_read_again() && !profile.late_gaps().empty()) {
                    context.messages.note(
                        "losses were told too late to be heeded in a stream, so a few times may "
                        "be too long; save it and read the file");
                  }
                  visit(profile, resolver.store());
                });
}

std::unique_ptr<analysis::MergedExits> merge_exits(const ChosenInputs& inputs,
                                                   const ReadingOptions& reading,
                                                   const analysis::ExitSettings& settings,
                                                   Context& context) {
  const InputOpener opener(inputs, reading);
  resolve::RecordingSeries series(opener, reading.resolver.jobs, context.diagnostics);
  const perfdata::Metadata& all = series.header().metadata();
  if (!settings.filter.times.spans_in(all).empty())
    note_undated(series.header().undated(), context.messages);
  const auto settings_for = [&](const perfdata::Metadata& recording) {
    return on_own_clock(settings, all, recording);
  };
  auto merged = std::make_unique<analysis::MergedExits>(settings, all.hostname);
  const auto read = [&](resolve::RecordingSeries::Job& job) {
    profile_exits(job.open, settings_for, true,
                  [&](const analysis::ExitProfile& profile, resolve::SampleResolver& resolver) {
                    profile.note_omitted_exits(job.diagnostics);
                    profile.note_missing_names(job.diagnostics);
                    job.unused = resolver.unused_guest_files();
                    job.await_turn();
                    merged->add(profile, resolver.store());
                    job.counts = true;
                  });
  };
  series.run(read, reading.resolver.on_progress);
  ksyms::note_unused(series.unused_guest_files(), context.diagnostics);
  return merged;
}

void declare_exit_recording(Options& options, record::RecordSettings& settings) {
  declare_targets(options, settings.targets);
  declare_ring_size(options, settings.sampling);
  options.flag("--guest-tasks", "learn the guests' processes, for --sort comm; holds vCPUs",
               settings.sampling.guest_tasks);
  options.yield_abbreviations();
}

void complete_exit_recording(record::RecordSettings& settings, const Context& context) {
  complete_recording(settings, context);
  events::SamplingSettings& sampling = settings.sampling;
  if (sampling.guest_tasks && sampling.events.empty()) sampling.events.emplace_back("cpu-clock");
  add_exit_events(settings, sampling.events, context);
}

void add_exit_events(record::RecordSettings& settings, std::vector<std::string>& list,
                     const Context& context) {
  events::SamplingSettings& sampling = settings.sampling;
  sampling.host = sampling.guests = true;  // it is the host that sees an exit
  // Switches are written as the first event writes its samples, and need their CPU.
  sampling.switch_events = sampling.with_cpu = true;
  list.insert(list.end(), analysis::kKvmTracepoints.begin(), analysis::kKvmTracepoints.end());
  list.insert(list.end(), {"sched:sched_switch", "sched:sched_migrate_task"});
  sampling.roles = {{"kvm:kvm_entry", events::EventRole::VcpuEntry},
                    {"sched:sched_wakeup", events::EventRole::Wakeup},
                    {"sched:sched_switch", events::EventRole::CpuSwitch},
                    {"sched:sched_migrate_task", events::EventRole::Migration}};
  sampling.filters = {{"kvm:kvm_fpu", "load == 1"}};
  if (!settings.targets.cpus.empty()) {
    context.messages.note(
        "with -C, the times are right only for vCPUs that never run on other CPUs");
  }
}

}  // namespace kvmprof::cli
