#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <ctime>

#include "kvmprof/base/error.h"
#include "kvmprof/base/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/record/recorder.h"

#include "commands.h"
#include "guest_unwind_option.h"
#include "symbol_options.h"

namespace kvmprof {
namespace {

constexpr uint64_t kHighestCompression = 22;

uid_t user_value(std::string_view text) {
  if (const passwd* const account = getpwnam(std::string(text).c_str())) return account->pw_uid;
  const auto number = parse_integer<uid_t>(text);
  if (!number) fail_usage("there is no user '{}'", text);
  return *number;
}

clockid_t clock_value(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, clockid_t>, 9> kClocks{{
      {"monotonic", CLOCK_MONOTONIC},
      {"mono", CLOCK_MONOTONIC},
      {"monotonic_raw", CLOCK_MONOTONIC_RAW},
      {"raw", CLOCK_MONOTONIC_RAW},
      {"realtime", CLOCK_REALTIME},
      {"real", CLOCK_REALTIME},
      {"boottime", CLOCK_BOOTTIME},
      {"boot", CLOCK_BOOTTIME},
      {"tai", CLOCK_TAI},
  }};
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  std::string_view name = lower;
  consume_prefix(name, "clock_");
  for (const auto& [known, clock] : kClocks) {
    if (name == known || parse_integer<clockid_t>(name) == clock) return clock;
  }
  fail_usage("expected monotonic, monotonic_raw, realtime, boottime or tai, not '{}'", text);
}

size_t ring_size_value(std::string_view text) {
  constexpr uint64_t kLargest = uint64_t{1} << 30;
  const auto page = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  const auto pages = parse_integer<uint32_t>(text);
  const uint64_t size = pages ? *pages * page : parse_size(text).value_or(0);
  if (size == 0 || size > kLargest) {
    fail_usage("expected a number of pages or a size such as 4M, up to 1G, not '{}'", text);
  }
  return std::bit_ceil(std::max(size, page));
}

template <typename T>
void append(std::vector<T>& items, const std::vector<T>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

class RecordCommand : public Command {
 public:
  void declare(Options& options) override {
    options.stop_at_first_operand();
    declare_targets(options, settings_.targets);
    declare_sampling(options, settings_.sampling);
    declare_fields(options, settings_.sampling);
    declare_output(options);
    declare_guest_options(options, settings_.guest_files, guest_code_);
  }

  int run(const Arguments& operands, Context& context) override {
    SamplingSettings& sampling = settings_.sampling;
    if (sampling.frequency && sampling.period) fail_usage("-F and -c both set the rate; give one");
    if (sampling.only_user_stacks && sampling.only_kernel_stacks) {
      fail_usage("--user-callchains and --kernel-callchains leave no stack together; give one");
    }
    if (sampling.guest_unwind != GuestUnwind::Auto &&
        (settings_.targets.vms.empty() || sampling.call_graph.mode == CallGraphMode::None)) {
      fail_usage("--guest-unwind needs --vm and -g");
    }
    if (context.kvm) {
      sampling.host = context.kvm->host;
      sampling.guests = context.kvm->guest;
    }
    if (settings_.output.empty()) settings_.output = context.default_file;
    settings_.command = operands;
    settings_.buildid_dir = context.buildid_dir;
    settings_.command_line = context.command_line;
    settings_.tool_version = "kvmprof " KVMPROF_VERSION;
    if (quiet_) context.notes.redirect([](std::string_view) {});

    const RecordSummary summary = record(settings_, context.notes);
    context.notes.add(
        "{}, {}, {} lost, {} written to {}", count_of(summary.host_samples, "host sample"),
        count_of(summary.guest_samples, "guest sample"), summary.lost, human_size(summary.size),
        settings_.output == "-" ? "standard output" : settings_.output);
    return summary.exit_status;
  }

 private:
  static void declare_targets(Options& options, TargetSettings& targets) {
    options.flag("-a,--all-cpus", "record everything, on all CPUs", targets.all_cpus);
    options.value("-C,--cpu", "LIST", "record on these CPUs, such as 0,2-3",
                  [&](std::string_view text) { targets.cpus = cpu_list_value(text); });
    options.value("-p,--pid", "LIST", "record these processes",
                  [&](std::string_view text) { append(targets.pids, id_list_value(text)); });
    options.value("-t,--tid", "LIST", "record these threads",
                  [&](std::string_view text) { append(targets.tids, id_list_value(text)); });
    options.value("-u,--uid", "USER", "record this user's processes",
                  [&](std::string_view text) { targets.user = user_value(text); });
    options.value("--vm", "VM", "record this VM, or 'all', with names from the guest's memory",
                  [&](std::string_view text) { targets.vms.emplace_back(text); });
    options.value("-G,--cgroup", "LIST", "record in one cgroup, or in one for each event",
                  [&](std::string_view text) {
                    const auto count = std::ranges::count(text, ',') + 1;
                    for (int i = 0; i < count; ++i) {
                      targets.cgroups.emplace_back(take_until(text, ','));
                    }
                  });
    options.flag("-i,--no-inherit", "do not follow new threads and children",
                 [&](bool on) { targets.follow_children = !on; });
  }

  static void declare_sampling(Options& options, SamplingSettings& sampling) {
    options.value("-e,--event", "EVENTS", "what to sample; see 'kvmprof list' (default: cycles)",
                  [&](std::string_view text) { sampling.events.emplace_back(text); });
    options.value("-F,--freq", "HZ",
                  "samples a second, or 'max' (default: 4000; 99 for guest stacks)",
                  [&](std::string_view text) {
                    sampling.frequency = text == "max" ? SamplingSettings::kHighestFrequency
                                                       : integer_value(text, 1, UINT32_MAX);
                  });
    options.value("-c,--count", "N", "one sample every N events", [&](std::string_view text) {
      sampling.period = integer_value(text, 1, INT64_MAX);
    });
    options.flag("-g", "record call stacks", [&](bool) {
      if (sampling.call_graph.mode == CallGraphMode::None) {
        sampling.call_graph.mode = CallGraphMode::FramePointers;
      }
    });
    options.value(
        "--call-graph", "fp[,DEPTH][,defer]|dwarf[,SIZE]",
        "record call stacks by frame pointers, or copy SIZE bytes of stack (default: 8192)",
        [&](std::string_view text) { sampling.call_graph = parse_call_graph(text); });
    declare_guest_unwind(options, sampling.guest_unwind);
    options.flag("--user-callchains", "record only the user's half of each stack",
                 sampling.only_user_stacks);
    options.flag("--kernel-callchains", "record only the kernel's half of each stack",
                 sampling.only_kernel_stacks);
    options.value("-m,--mmap-pages", "SIZE", "each CPU's buffer, in pages or with B, K, M or G",
                  [&](std::string_view text) { sampling.ring_size = ring_size_value(text); });
    options.value("-D,--delay", "MS", "start sampling after this many milliseconds",
                  [&](std::string_view text) {
                    sampling.delay = std::chrono::milliseconds(integer_value(text, 0, INT32_MAX));
                  });
    options.value("-k,--clockid", "CLOCK", "take times from this clock, such as monotonic",
                  [&](std::string_view text) { sampling.clock = clock_value(text); });
  }

  static void declare_fields(Options& options, SamplingSettings& sampling) {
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

  void declare_output(Options& options) {
    options.value("-o,--output", "FILE", "where to write; '-' is standard output",
                  settings_.output);
    options.value(
        "-z,--compression-level", "LEVEL", "compress with zstd (default level: 1)",
        [this](std::string_view text) {
          settings_.compression_level =
              text.empty() ? 1 : static_cast<int>(integer_value(text, 0, kHighestCompression));
        },
        Options::Value::Attached);
    options.flag("-N,--no-buildid-cache", "copy nothing to the build-id cache",
                 [this](bool on) { settings_.fill_cache = !on; });
    options.flag("-q,--quiet", "print nothing but errors", quiet_);
  }

  RecordSettings settings_;
  bool quiet_ = false;
  bool guest_code_ = false;  // asks for nothing here: a VMM's maps are always recorded
};

}  // namespace

const CommandInfo kRecordCommand = {
    .name = "record",
    .operands = "[-- COMMAND [ARGUMENTS]]",
    .summary = "Sample a command, running processes or the whole machine, guests included",
    .examples =
        "kvmprof record -g -- make\n"
        "kvmprof record --vm web1 -g -- sleep 10\n"
        "kvmprof record -a --guestkallsyms web1=kallsyms -- sleep 10\n"
        "kvmprof record -e sched:sched_switch -p 1234",
    .make = make_command<RecordCommand>,
};

}  // namespace kvmprof
