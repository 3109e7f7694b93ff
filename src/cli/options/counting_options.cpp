#include "options/counting_options.h"

#include "kvmprof/base/error.h"

#include "messages.h"
#include "options/recording/recording_options.h"
#include "options/recording/shape_options.h"

namespace kvmprof::cli {
namespace {

constexpr uint64_t kMostRuns = 10'000;

Options::Handler milliseconds_into(std::optional<std::chrono::milliseconds>& time) {
  return [&time](std::string_view text) { time.emplace(integer_value(text, 1, INT32_MAX)); };
}

void declare_counted_events(Options& options, counting::CountSettings& settings) {
  options.value("-e,--event", {"EVENTS", Completion::Event}, "what to count; see 'kvmprof list'",
                [&](std::string_view text) { settings.event_lists.emplace_back(text); });
  options.repeatable();
  declare_narrowing(options, settings.event_lists, settings.shape);
  options.flag("-g", "the same as --group", settings.shape.one_group);
  options.flag("-d,--detailed", "add cache events; up to three times for more",
               [&](bool on) { settings.detail = on ? settings.detail + 1 : 0; });
  options.value("--kvm-counters", "LIST", "with --vm, show these of KVM's counters, or 'all'",
                [&](std::string_view text) {
                  for (const std::string_view name : split(text, ','))
                    settings.kvm_counters.emplace_back(name);
                });
  options.repeatable();
  options.flag("-n,--null", "count nothing, and measure only the time", settings.counts_nothing);
  options.flag("--scale", "extrapolate the events that shared a counter (the default)",
               settings.extrapolates);
  options.flag("--no-merge", "show an event apart for each PMU that has it",
               [&](bool on) { settings.merges_pmus = !on; });
}

void declare_aggregation(Options& options, analysis::Aggregation& chosen) {
  using enum analysis::Aggregation;
  const auto declare = [&](std::string_view names, std::string_view what,
                           analysis::Aggregation aggregation) {
    options.flag(names, fmt::format("show each {} apart", what),
                 [&chosen, aggregation](bool on) { chosen = on ? aggregation : Whole; });
  };
  declare("-A,--no-aggr", "CPU", Cpu);
  declare("--per-core", "core", Core);
  declare("--per-die", "die", Die);
  declare("--per-socket", "socket", Socket);
  declare("--per-node", "NUMA node", Node);
  declare("--per-thread", "thread", Thread);
}

void declare_runs(Options& options, counting::CountSettings& settings) {
  options.value("-r,--repeat", "N", "run N times, and show means and deviations; 0 is for ever",
                integer_into(settings.runs, 0, kMostRuns));
  options.value("--pre", "CODE", "have the shell run this before each run",
                settings.before_command);
  options.value("--post", "CODE", "have the shell run this after each run", settings.after_command);
  options.flag("-S,--sync", "write all file systems' data before each run", settings.syncs);
  options.value("-D,--delay", "MS",
                "start counting after this many milliseconds; -1 leaves it to --control",
                parse_into(settings.delay, delay_value));
  declare_control(options, settings.control);
  options.value("--timeout", "MS", "end after this many milliseconds",
                milliseconds_into(settings.timeout));
  options.value("-I,--interval-print", "MS", "print the counts of each interval of this length",
                milliseconds_into(settings.interval));
  options.value("--interval-count", "N", "end after N intervals",
                integer_into(settings.interval_count, 1, INT32_MAX));
}

void complete_counted_vms(counting::CountSettings& settings) {
  const events::TargetSettings& targets = settings.targets;
  if (targets.vms.empty()) {
    if (!settings.kvm_counters.empty()) fail_usage("--kvm-counters needs --vm");
    return;
  }
  if (targets.all_cpus || !targets.cpus.empty() || !targets.pids.empty() || !targets.tids.empty() ||
      !targets.cgroups.empty()) {
    fail_usage("--vm chooses what to count, so not with -a, -C, -p, -t or -G");
  }
  if (settings.aggregation != analysis::Aggregation::Whole)
    fail_usage("--vm shows each VM apart; for its threads, use -p with --per-thread");
  settings.aggregation = analysis::Aggregation::Vm;
}

}  // namespace

void declare_counting(Options& options, counting::CountSettings& settings) {
  declare_targets(options, settings.targets, TargetUse::Counting);
  declare_counted_events(options, settings);
  declare_aggregation(options, settings.aggregation);
  declare_runs(options, settings);
  options.inert("--affinity", "kvmprof does not move from CPU to CPU to read");
}

void complete_counting(counting::CountSettings& settings, const Context& context) {
  complete_counted_vms(settings);
  const events::TargetSettings& targets = settings.targets;
  if (settings.aggregation == analysis::Aggregation::Thread && targets.pids.empty() &&
      targets.tids.empty() &&
      (!targets.all_cpus || !targets.cpus.empty() || !targets.cgroups.empty())) {
    fail_usage("--per-thread needs -p, -t, or -a without -C and -G");
  }
  if (settings.interval_count && !settings.interval) fail_usage("--interval-count needs -I");
  if (settings.runs != 1 && settings.command.empty() && !settings.timeout &&
      !settings.interval_count) {
    fail_usage("-r needs a command or --timeout, which ends each run");
  }
  if (settings.delay == events::SamplingSettings::kUntilEnabled && !settings.control)
    context.messages.note("nothing will be counted: -D -1 waits for 'enable' from --control");
  if (context.kvm && targets.vms.empty()) {
    settings.host = context.kvm->host;
    settings.guests = context.kvm->guest;
  }
}

}  // namespace kvmprof::cli
