#include "options/recording/recording_options.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/kvm/discover/vm.h"
#include "kvmprof/perfdata/header/recording_labels.h"

namespace kvmprof::cli {
namespace {

constexpr uint64_t kHighestCompression = 22;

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

void declare_sampling(Options& options, record::RecordSettings& settings,
                      const SamplingDefaults& defaults) {
  events::SamplingSettings& sampling = settings.sampling;
  options.value("-e,--event", {"EVENTS", Completion::Event},
                fmt::format("what to sample; see 'kvmprof list' (default: {})", defaults.event),
                [&](std::string_view text) { sampling.events.emplace_back(text); });
  options.repeatable();
  options.value("-F,--freq", "HZ",
                fmt::format("samples a second, or 'max' (default: {})", defaults.frequency),
                [&](std::string_view text) {
                  sampling.frequency = text == "max" ? events::SamplingSettings::kHighestFrequency
                                                     : integer_value(text, 1, UINT32_MAX);
                });
  options.value("-c,--count", "N", "one sample every N events",
                integer_into(sampling.period, 1, INT64_MAX));
  options.flag("-g", fmt::format("record call stacks{}", defaults.stacks), [&](bool) {
    if (sampling.call_graph.mode == events::CallGraphMode::None) {
      sampling.call_graph.mode = events::CallGraphMode::FramePointers;
    }
  });
  options.words("--call-graph", "fp[,DEPTH][,defer]|dwarf[,SIZE]|lbr",
                "record call stacks by frame pointers, from a copy of SIZE bytes of stack "
                "(default: 8192), or from the CPU",
                {"fp", "dwarf", "lbr"}, parse_into(sampling.call_graph, events::parse_call_graph));
  declare_guest_unwind(options, settings.guest_unwind);
  options.flag("--guest-tasks", "learn guests' processes and programs without -g; holds vCPUs too",
               sampling.guest_tasks);
  options.flag("--no-guest-files",
               "keep the symbols and code of guests' programs out of the recording",
               [&](bool on) { settings.copies_guest_files = !on; });
  options.yield_abbreviations();
  options.flag("--off-cpu", "also record where threads wait, and with --vm the guests' tasks",
               [&](bool on) { sampling.host_off_cpu = sampling.guest_off_cpu = on; });
  options.yield_abbreviations();
  options.flag("--idle-kthreads", "with --off-cpu, keep the guests' idle kernel threads",
               settings.keeps_idle_kernel_threads);
  options.yield_abbreviations();
  options.flag("--user-callchains", "record only the user's half of each stack",
               sampling.only_user_stacks);
  options.flag("--kernel-callchains", "record only the kernel's half of each stack",
               sampling.only_kernel_stacks);
  declare_ring_size(options, sampling);
}

}  // namespace

void declare_guest_unwind(Options& options, guest::GuestUnwind& method) {
  options.choice("--guest-unwind", "", "how to walk a guest's kernel stacks",
                 guest::kGuestUnwindChoices, method);
}

void declare_targets(Options& options, events::TargetSettings& targets, TargetUse use) {
  const bool records = use == TargetUse::Recording;
  const auto help = [&](std::string_view rest) {
    return fmt::format("{} {}", records ? "record" : "count", rest);
  };
  options.flag("-a,--all-cpus", help("everything, on all CPUs"), targets.all_cpus);
  options.value("-C,--cpu", "LIST", help("on these CPUs, such as 0,2-3"),
                parse_into(targets.cpus, cpu_list_value));
  options.value("-p,--pid", "LIST", help("these processes"),
                [&](std::string_view text) { append(targets.pids, id_list_value(text)); });
  options.repeatable();
  options.value("-t,--tid", "LIST", help("these threads"),
                [&](std::string_view text) { append(targets.tids, id_list_value(text)); });
  options.repeatable();
  if (records) {
    options.value("-u,--uid", {"USER", Completion::User}, "record this user's processes",
                  parse_into(targets.user, user_value));
  }
  options.value(
      "--vm", kVmValue,
      records
          ? "record these VMs, or 'all', with names from the guest's memory"
          : "count these VMs, or 'all': each apart, with guest and host time and KVM's counters",
      [&](std::string_view text) { append(targets.vms, kvm::parse_vm_list(text)); });
  options.repeatable();
  options.value("-G,--cgroup", "LIST", help("in one cgroup, or in one for each event"),
                [&](std::string_view text) {
                  const auto count = std::ranges::count(text, ',') + 1;
                  for (int i = 0; i < count; ++i) {
                    targets.cgroups.emplace_back(take_until(text, ','));
                  }
                });
  options.repeatable();
  options.flag("-i,--no-inherit", "do not follow new threads and children",
               [&](bool on) { targets.follow_children = !on; });
}

void declare_control(Options& options, std::optional<events::ControlEnds>& ends) {
  options.value("--control", "fifo:CTL[,ACK]|fd:CTL[,ACK]",
                "take enable, disable, stop and perf's other commands from CTL, and answer on ACK",
                parse_into(ends, events::parse_control_ends));
}

std::optional<std::chrono::seconds> parse_time_span(std::string_view text) {
  using std::chrono::seconds;
  constexpr std::array<std::pair<std::string_view, seconds>, 4> kUnits{
      {{"s", seconds(1)},
       {"m", std::chrono::minutes(1)},
       {"h", std::chrono::hours(1)},
       {"d", std::chrono::days(1)}}};
  for (const auto& [letter, unit] : kUnits) {
    if (!consume_suffix(text, letter)) continue;
    const uint32_t count = parse_integer<uint32_t>(text).value_or(0);
    return count == 0 ? std::nullopt : std::optional(count * unit);
  }
  return std::nullopt;
}

std::chrono::milliseconds delay_value(std::string_view text) {
  return text == "-1" ? events::SamplingSettings::kUntilEnabled
                      : std::chrono::milliseconds(integer_value(text, 0, INT32_MAX));
}

void declare_ring_size(Options& options, events::SamplingSettings& sampling) {
  options.value("-m,--mmap-pages", "SIZE[,TRACE]",
                "each CPU's buffer, in pages or with B, K, M or G; and that of a hardware trace",
                [&](std::string_view text) {
                  const size_t comma = text.find(',');
                  if (comma != 0) sampling.ring_size = ring_size_value(text.substr(0, comma));
                  if (comma != std::string_view::npos)
                    sampling.aux.buffer_size = ring_size_value(text.substr(comma + 1));
                });
}

void declare_labels(Options& options, std::vector<perfdata::RecordingLabel>& labels) {
  options.value("--label", "KEY=VALUE", "mark the recording, to tell it from others when merged",
                [&](std::string_view text) {
                  if (text.find('=') == std::string_view::npos)
                    fail_usage("expected KEY=VALUE, such as rack=r12, not '{}'", printable(text));
                  const std::string key(trim(take_until(text, '=')));
                  const std::string objection =
                      perfdata::try_add_label(labels, {key, std::string(trim(text))});
                  if (!objection.empty()) fail_usage("{}", objection);
                });
  options.repeatable();
  options.yield_abbreviations();
}

void declare_output(Options& options, record::RecordSettings& settings, bool& quiet) {
  options.value("-o,--output", kFileValue, "where to write; '-' is standard output",
                settings.output);
  options.sets_the_same_as("--input");  // which after `kvm` names the output too
  options.value(
      "-z,--compression-level", "LEVEL", "compress with zstd (default level: 1)",
      [&](std::string_view text) {
        consume_prefix(text, "=");  // cargo-flamegraph passes -z=3
        settings.compression_level =
            text.empty() ? 1 : static_cast<int>(integer_value(text, 0, kHighestCompression));
      },
      Options::Value::Attached);
  options.flag("-N,--no-buildid-cache", "copy nothing to the build-id cache",
               [&](bool on) { settings.fill_cache = !on; });
  declare_labels(options, settings.labels);
  options.flag("-q,--quiet", "print nothing but errors", quiet);
}

void declare_recording(Options& options, record::RecordSettings& settings,
                       const SamplingDefaults& defaults) {
  declare_targets(options, settings.targets);
  declare_sampling(options, settings, defaults);
}

void complete_recording(record::RecordSettings& settings, const Context& context) {
  events::SamplingSettings& sampling = settings.sampling;
  if (sampling.frequency && sampling.period) fail_usage("-F and -c both set the rate; give one");
  if (sampling.only_user_stacks && sampling.only_kernel_stacks) {
    fail_usage("--user-callchains and --kernel-callchains leave no stack together; give one");
  }
  const bool has_stacks =
      sampling.guest_off_cpu || sampling.call_graph.mode != events::CallGraphMode::None;
  if (settings.guest_unwind != guest::GuestUnwind::Auto &&
      (settings.targets.vms.empty() || !has_stacks)) {
    fail_usage("--guest-unwind needs --vm and -g");
  }
  if (sampling.guest_tasks && settings.targets.vms.empty()) fail_usage("--guest-tasks needs --vm");
  if (settings.keeps_idle_kernel_threads &&
      (settings.targets.vms.empty() || !sampling.guest_off_cpu)) {
    fail_usage("--idle-kthreads needs --vm and --off-cpu");
  }
  if (context.kvm) {
    sampling.host = context.kvm->host;
    sampling.guests = context.kvm->guest;
  }
  settings.guest_files = context.guests.files;
  settings.buildid_dir = context.buildid_dir;
  settings.command_line = context.command_line;
  settings.tool_version = "kvmprof " KVMPROF_VERSION;
}

}  // namespace kvmprof::cli
