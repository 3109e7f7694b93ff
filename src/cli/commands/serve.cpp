#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/disks/disk_roots.h"
#include "kvmprof/serve/server.h"

#include "commands.h"
#include "options/listening_options.h"
#include "options/reading/exit_options.h"
#include "options/reading/reading_options.h"
#include "options/recording/recording_options.h"
#include "options/recording/run_options.h"
#include "options/recording/shape_options.h"

namespace kvmprof::cli {
namespace {

// A prime, so that samples do not fall into step with a program's timers.
constexpr uint64_t kServedFrequency = 19;

std::chrono::seconds history_value(std::string_view text) {
  const std::optional<std::chrono::seconds> span = parse_integer<uint32_t>(text)
                                                       ? parse_time_span(std::string(text) + "s")
                                                       : parse_time_span(text);
  if (!span || *span > std::chrono::days(1))
    fail_usage("expected a time such as 90s, 5m or 1h, up to 1d, not '{}'", text);
  return *span;
}

uint64_t memory_value(std::string_view text) {
  constexpr uint64_t kLeast = uint64_t{1} << 20;
  const uint64_t size = parse_size(text).value_or(0);
  if (size < kLeast) fail_usage("expected a size such as 256M or 2G, from 1M on, not '{}'", text);
  return size;
}

class ServeCommand : public Command {
 public:
  ServeCommand() { recording().sampling.call_graph.mode = events::CallGraphMode::FramePointers; }

  void declare(Options& options) override {
    declare_listening(options, settings_.front);
    options.value("--history", "TIME", "how long to keep samples, such as 90s or 1h (default: 5m)",
                  parse_into(settings_.history, history_value));
    options.value("--max-memory", "SIZE", "for the samples kept and for answers (default: 512M)",
                  parse_into(settings_.max_memory, memory_value));
    options.value("--max-series", "N",
                  "sets of labels that one VM's profiles may have in a day (default: 128)",
                  integer_into(settings_.max_series, 0, UINT16_MAX));
    options.flag("--exits", "also keep what 'exits record' takes, for /perf.data", keeps_exits_);
    declare_recording(options, recording(),
                      {.event = "cpu-clock",
                       .frequency = "19",
                       .stacks = " (the default; '--call-graph none' records none)"});
    declare_labels(options, recording().labels);
    declare_narrowing(options, recording().sampling.events, recording().sampling.shape);
    declare_live_run(options, recording());
    declare_grouping(options, settings_.resolver.naming);
    declare_max_stack(options, settings_.resolver);
    host_kernel_.declare(options);
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    complete(context);
    settings_.on_ready = [&](std::string_view url) { context.messages.note("serving on {}", url); };
    serve::run_server(settings_, context.diagnostics);
    return 0;
  }

 private:
  record::RecordSettings& recording() { return settings_.recording; }

  void complete(const Context& context) {
    complete_recording(recording(), context);
    if (context.guests.uses_noted_disks ||
        std::ranges::any_of(context.guests.files.guest_roots, disks::is_disk,
                            &ksyms::GuestPath::path)) {
      fail_usage(
          "serve cannot know which files it will need of a disk; mount that with 'guestmount "
          "--ro', and pass --guestroot VM=DIR");
    }
    // Scrapers know a profile in nanoseconds of CPU, and a clock leaves the counters to others.
    events::SamplingSettings& sampling = recording().sampling;
    if (sampling.events.empty()) sampling.events = {"cpu-clock"};
    if (!sampling.frequency && !sampling.period) sampling.frequency = kServedFrequency;
    if (keeps_exits_) add_exit_events(recording(), sampling.events_aside, context);
    events::TargetSettings& targets = recording().targets;
    targets.all_cpus |= targets.pids.empty() && targets.tids.empty() && !targets.user;
    complete_resolver(settings_.resolver, context);
    host_kernel_.complete(settings_.resolver.kernel_files);
  }

  serve::ServeSettings settings_;
  HostKernelOptions host_kernel_;
  bool keeps_exits_ = false;
};

}  // namespace

const CommandInfo kServeCommand = {
    .name = "serve",
    .summary = "Record all the time, for Parca, Pyroscope and Prometheus to scrape",
    .examples =
        "kvmprof serve\n"
        "kvmprof serve --vm all --history 15m\n"
        "kvmprof serve --vm all --listen :9477 --token-file /etc/kvmprof/token",
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<ServeCommand>,
};

}  // namespace kvmprof::cli
