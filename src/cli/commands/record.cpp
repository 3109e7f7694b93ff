#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ctime>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/output_file.h"
#include "kvmprof/base/os/stop_request.h"
#include "kvmprof/base/text.h"
#include "kvmprof/disks/completion.h"
#include "kvmprof/perfdata/format/perf_names.h"
#include "kvmprof/record/recorder.h"

#include "commands.h"
#include "event_listing.h"
#include "options/recording/recording_options.h"
#include "options/recording/run_options.h"
#include "options/recording/shape_options.h"

namespace kvmprof::cli {
namespace {

clockid_t clock_value(std::string_view text) {
  const std::string lower = lower_case(text);
  std::string_view name = lower;
  consume_prefix(name, "clock_");
  for (const auto& [known, clock] : perfdata::kClocks) {
    if (name == known || parse_integer<clockid_t>(name) == clock) return clock;
  }
  refuse_choice(text, choice_names(perfdata::kClocks));
}

// A time ends in a small letter, and a size in a capital one.
void add_switch_condition(std::string_view text, record::SwitchSettings& switching) {
  constexpr std::chrono::years kLongest{100};
  if (text == "signal") return;
  if (const auto span = parse_time_span(text); span && *span <= kLongest) {
    switching.interval = span;
  } else if (std::isupper(static_cast<unsigned char>(text.back())) != 0 && parse_size(text) > 0U) {
    switching.size = parse_size(text);
  } else {
    fail_usage(
        "expected a time such as 10s, 5m, 1h or 1d, a size such as 100M or 1G, or 'signal', "
        "not '{}'",
        text);
  }
}

// The answers to --control are perf's lines, with no name in front, since scripts wait for them.
bool list_controlled_events(const perfdata::Metadata& metadata, std::string_view option) {
  const EventListing listing{
      .frequency = option == "-F", .verbose = option == "-v", .groups = option == "-g"};
  if (!option.empty() && !listing.frequency && !listing.verbose && !listing.groups) return false;
  write_fully(STDERR_FILENO, as_bytes(listing.of(metadata)));
  return true;
}

void confirm_switch(std::string_view line) {
  write_fully(STDERR_FILENO, as_bytes(fmt::format("{}\n", line)));
}

class RecordCommand : public Command {
 public:
  void declare(Options& options) override {
    options.stop_at_first_operand();
    declare_recording(options, settings_);
    declare_timing(options, settings_.sampling);
    declare_fields(options, settings_.sampling);
    declare_shape(options, settings_.sampling);
    options.flag("--per-thread", "keep to the present threads, each with its own hardware trace",
                 settings_.targets.per_thread);
    options.yield_abbreviations();
    declare_output(options, settings_, quiet_);
    declare_switching(options);
    run_.declare(options);
    options.flag("--guest-disks",
                 "at the end, add guests' symbols and unwind tables from their disks", completes_);
    options.yield_abbreviations();
    declare_control(options, settings_.control.ends);
    options.yield_abbreviations();
    options.inert("--aio", "a slow write never holds up the buffers", Options::Value::Attached,
                  "N");
    options.yield_abbreviations();
  }

  bool is_quiet() const override { return quiet_; }

  int run(const Arguments& operands, Context& context) override {
    complete_recording(settings_, context);
    if (settings_.output.empty()) settings_.output = context.default_file;
    run_.complete(context);
    if (max_files_ && !settings_.switching) fail_usage("--switch-max-files needs --switch-output");
    if (settings_.switching) settings_.switching->max_files = max_files_;
    settings_.command = operands;
    complete_control(context);
    completes_ |= context.guests.uses_noted_disks;
    if (completes_) check_completion();
    if (run_.is_dry()) return 0;

    run_.before_recording();
    const record::RecordSummary summary = record::record(settings_, context.diagnostics);
    context.messages.note("{}, {}, {} lost, {} written to {}",
                          count_of(summary.host_samples, "host sample"),
                          count_of(summary.guest_samples, "guest sample"), summary.lost,
                          human_size(summary.size), summary.destination);
    if (completes_)
      complete_file(settings_.stamps_name ? summary.destination : settings_.output, context);
    run_.after_recording(summary, context);
    return summary.exit_status;
  }

 private:
  void complete_control(Context& context) {
    record::ControlSettings& control = settings_.control;
    const bool awaits_enable = settings_.sampling.delay == events::SamplingSettings::kUntilEnabled;
    if (awaits_enable && !control.ends)
      context.messages.note("nothing will be sampled: -D -1 waits for 'enable' from --control");
    control.list_events = list_controlled_events;
    if (!quiet_ && (control.ends || awaits_enable)) control.confirm = confirm_switch;
  }

  void check_completion() const {
    if (OutputFile::is_written_in_place(settings_.output) || settings_.switching)
      fail_usage(
          "--guest-disks completes one file; with a pipe or --switch-output, give it to report");
    if (!settings_.copies_guest_files) fail_usage("--guest-disks contradicts --no-guest-files");
    if (settings_.with_kcore)
      fail_usage("--guest-disks completes a file, and --kcore makes a folder");
    disks::require_libguestfs();
  }

  static void complete_file(const std::string& path, Context& context) {
    die_of_stop_requests();  // the recording is whole, and is replaced in one step
    try {
      const size_t count = disks::complete_from_disks(path, context.diagnostics);
      context.messages.note("added {} from guests' disks", count_of(count, "file"));
    } catch (const Error& error) {
      fail("{}; the recording is kept, without the disks' files", error.what());
    }
  }

  void declare_switching(Options& options) {
    options.value(
        "--switch-output", "TIME|SIZE",
        "begin a new file after a time (10s, 5m, 1h, 1d) or size (100M, 1G), and on SIGUSR2",
        [this](std::string_view text) {
          record::SwitchSettings& switching = settings_.switching.emplace();
          for (const std::string_view part : split(text, ','))
            add_switch_condition(part, switching);
        },
        Options::Value::Optional);
    options.value("--switch-max-files", "N", "keep only the last N finished files",
                  integer_into(max_files_, 1, INT32_MAX));
  }

  static void declare_timing(Options& options, events::SamplingSettings& sampling) {
    options.value("-D,--delay", "MS",
                  "start sampling after this many milliseconds; -1 leaves it to --control",
                  parse_into(sampling.delay, delay_value));
    options.words("-k,--clockid", "CLOCK", "take times from this clock: {}",
                  choice_names(perfdata::kClocks), parse_into(sampling.clock, clock_value));
  }

  static void declare_fields(Options& options, events::SamplingSettings& sampling) {
    options.flag("-T,--timestamp", "record times (always on)", [](bool on) {
      if (!on) fail_usage("times cannot be left out, since they put the records in order");
    });
    options.flag("-d,--data", "record data addresses and data maps", sampling.with_address);
    options.flag("-P,--period", "record each sample's period", sampling.with_period);
    options.flag("-R,--raw-samples", "record raw data for every event", sampling.with_raw_data);
    options.flag("--sample-cpu", "record each sample's CPU", sampling.with_cpu);
    options.flag("--switch-events", "record context switches", sampling.switch_events);
    options.flag("--buildid-mmap", "put build ids in the map records", sampling.build_ids_in_maps);
  }

  record::RecordSettings settings_;
  RunOptions run_{settings_};
  std::optional<uint64_t> max_files_;
  bool quiet_ = false;
  bool completes_ = false;
};

}  // namespace

const CommandInfo kRecordCommand = {
    .name = "record",
    .operands = {"[-- COMMAND [ARGUMENTS]]", Completion::Program},
    .summary = "Sample a command, running processes or the whole machine, guests included",
    .examples =
        "kvmprof record -g -- make\n"
        "kvmprof record --vm web1 -g -- sleep 10\n"
        "kvmprof record -a --guestkallsyms web1=kallsyms -- sleep 10\n"
        "kvmprof record --vm all -g --switch-output 10m --switch-max-files 6\n"
        "kvmprof record -e sched:sched_switch -p 1234",
    .guest_options = GuestOptions::Offered::Kernels,
    .make = make_command<RecordCommand>,
};

}  // namespace kvmprof::cli
