#include "options/recording/run_options.h"

#include <cstdlib>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/output_file.h"
#include "kvmprof/base/os/stop_request.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/syntax/event_syntax.h"
#include "kvmprof/record/debug_files.h"

#include "event_listing.h"

namespace kvmprof::cli {
namespace {

constexpr const char* kServersVariable = "DEBUGINFOD_URLS";

// Maps are of no use without their threads.
constexpr auto kSyntheses = std::to_array<Choice<record::Synthesis>>({
    {"no", {.threads = false, .maps = false, .cgroups = false}},
    {"all", {}},
    {"task", {.maps = false, .cgroups = false}},
    {"mmap", {.cgroups = false}},
    {"cgroup", {.threads = false, .maps = false}},
});

record::Synthesis synthesis_value(std::string_view text) {
  record::Synthesis sum = kSyntheses.front().value;
  if (text.empty()) refuse_choice(text, choice_names(kSyntheses));
  for (const std::string_view word : split(text, ',')) {
    const record::Synthesis more = choose(kSyntheses, word).value;
    sum = {sum.threads || more.threads, sum.maps || more.maps, sum.cgroups || more.cgroups};
  }
  return sum;
}

// As in perf, zero is no limit.
std::optional<uint64_t> size_limit_value(std::string_view text) {
  const std::optional<uint64_t> size = parse_size(text);
  if (!size) fail_usage("expected a size such as 500K, 100M or 1G, not '{}'", text);
  return *size == 0 ? std::nullopt : size;
}

void tell_what_is_open(const record::OpenedEvents& opened, Messages& messages) {
  const std::string listing = EventListing{.verbose = true}.of(opened.metadata);
  for (const std::string_view line : split(listing, '\n')) messages.note("{}", line);
  messages.note("recording {} on {}, with {} of buffers",
                opened.threads == 0 ? "all threads" : count_of(opened.threads, "thread"),
                count_of(opened.cpus, "CPU"), human_size(opened.buffer_bytes));
}

void declare_inert(Options& options, std::string_view name, std::string_view reason,
                   Options::Value kind = Options::Value::None, Placeholder placeholder = {}) {
  options.inert(name, reason, kind, placeholder);
  options.yield_abbreviations();
}

}  // namespace

void declare_live_run(Options& options, record::RecordSettings& settings) {
  constexpr uint64_t kHighestPriority = 99;
  options.flag("--all-cgroups", "record each sample's cgroup, for the sort key cgroup",
               settings.sampling.with_cgroups);
  options.yield_abbreviations();
  options.flag("--namespaces", "record threads' namespaces, for the sort key cgroup_id",
               settings.sampling.with_namespaces);
  options.yield_abbreviations();
  options.value("-r,--realtime", "PRIORITY", "empty the buffers at this priority of SCHED_FIFO",
                [&](std::string_view text) {
                  settings.realtime_priority =
                      static_cast<int>(integer_value(text, 0, kHighestPriority));
                });
  options.yield_abbreviations();
  declare_inert(options, "--no-bpf-event", "BPF programs' names cost no thread of their own");
  declare_inert(options, "--num-thread-synthesize", "the buffers are emptied while /proc is read",
                Options::Value::Required, "N");
  declare_inert(options, "--proc-map-timeout", "each process's maps are read whole",
                Options::Value::Required, "MS");
}

void RunOptions::declare(Options& options) {
  declare_live_run(options, settings_);
  declare_output_limits(options);
  declare_builds(options);
  options.words("--synth", "LIST", "what to describe of that which runs already: {} (default: all)",
                choice_names(kSyntheses), parse_into(settings_.synthesis, synthesis_value));
  options.yield_abbreviations();
  options.flag("--dry-run", "check the options and events, and record nothing", is_dry_);
  options.yield_abbreviations();
  options.flag("-v,--verbose", "tell which events and buffers are opened", is_verbose_);
  options.yield_abbreviations();
  declare_inert(options, "--tail-synthesize",
                "each file begins with the processes that its samples need");
  declare_inert(options, "--timestamp-boundary", "a file always has its first and last time");
  declare_inert(options, "--affinity", "one thread empties the buffers of all CPUs",
                Options::Value::Required, "node|cpu");
  declare_inert(options, "--mmap-flush", "writes are gathered in memory", Options::Value::Required,
                "SIZE");
  declare_inert(options, "--threads", "one thread empties the buffers, and another writes one file",
                Options::Value::Attached, "SPEC");
}

void RunOptions::declare_output_limits(Options& options) {
  options.flag("--overwrite", "keep only the last samples, as many as -m holds for each CPU",
               settings_.sampling.overwrite);
  options.yield_abbreviations();
  options.value("--switch-output-event", {"EVENTS", Completion::Event},
                "begin a new file when one of these events occurs", [this](std::string_view text) {
                  settings_.sampling.switch_output_events.emplace_back(text);
                });
  options.repeatable();
  options.yield_abbreviations();
  options.value("--max-size", "SIZE", "stop when so much is written, such as 100M",
                parse_into(settings_.max_size, size_limit_value));
  options.yield_abbreviations();
  options.flag("--timestamp-filename", "add the time to the name of the finished file",
               settings_.stamps_name);
  options.yield_abbreviations();
}

void RunOptions::declare_builds(Options& options) {
  options.flag("-B,--no-buildid", "list no build ids in the header, and copy nothing to the cache",
               lists_no_builds_);
  options.yield_abbreviations();
  options.flag("--buildid-all", "list and copy every mapped program, with samples or without",
               lists_all_builds_);
  options.yield_abbreviations();
  options.flag("--kcore", "make the output a folder that has the kernel's code too",
               settings_.with_kcore);
  options.yield_abbreviations();
  options.value("--vmlinux", kFileValue, "copy the running kernel's vmlinux to the build-id cache",
                vmlinux_);
  options.yield_abbreviations();
  options.value(
      "--debuginfod", "URLS",
      "at the end, fetch debug files into the cache (default: $DEBUGINFOD_URLS)",
      [this](std::string_view text) { debuginfod_ = text == "system" ? "" : text; },
      Options::Value::Attached);
  options.yield_abbreviations();
}

void RunOptions::complete(Context& context) {
  const events::SamplingSettings& sampling = settings_.sampling;
  if (!sampling.switch_output_events.empty() && !settings_.switching) settings_.switching.emplace();
  if (lists_no_builds_ && lists_all_builds_) fail_usage("-B contradicts --buildid-all");
  if (lists_all_builds_) settings_.listed_builds = record::ListedBuilds::All;
  if (lists_no_builds_) {
    settings_.listed_builds = record::ListedBuilds::None;
    settings_.fill_cache = false;
  }
  if ((debuginfod_ || !vmlinux_.empty()) &&
      (!settings_.fill_cache || settings_.buildid_dir.empty()))
    fail_usage("--debuginfod and --vmlinux fill the build-id cache, so not with -N or -B");
  if (settings_.with_kcore &&
      (settings_.switching || OutputFile::is_written_in_place(settings_.output)))
    fail_usage("--kcore makes one folder, so not with a pipe or --switch-output");
  if (is_verbose_) {
    settings_.on_opened = [&messages = context.messages](const record::OpenedEvents& opened) {
      tell_what_is_open(opened, messages);
    };
  }
  if (is_dry_) {
    events::parse_events(sampling.events);
    events::parse_events(sampling.switch_output_events);
  }
}

void RunOptions::before_recording() const {
  if (!vmlinux_.empty()) record::cache_vmlinux(vmlinux_, settings_.buildid_dir);
}

void RunOptions::after_recording(const record::RecordSummary& summary, Context& context) const {
  if (!debuginfod_) return;
  die_of_stop_requests();  // the recording is whole
  // libdebuginfod takes its servers from nowhere else. The recorder's threads have ended.
  if (!debuginfod_->empty()) setenv(kServersVariable, debuginfod_->c_str(), 1);
  record::cache_debug_files(summary.build_ids, settings_.buildid_dir, context.diagnostics);
}

}  // namespace kvmprof::cli
