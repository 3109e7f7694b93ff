#include "options/reading/reading_options.h"

#include <filesystem>

#include "kvmprof/analysis/samples/time_ranges.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/os/descriptor_limit.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/disks/disk_roots.h"
#include "kvmprof/output/archive/bundle.h"
#include "kvmprof/resolve/guest_state.h"

#include "options/reading/default_input.h"

namespace kvmprof::cli {
namespace {

// What fits into one record.
constexpr uint64_t kDeepestStack = 8192;

void declare_filters(Options& options, analysis::FilterSettings& filter,
                     std::string_view comms_option, std::string_view cpu_option) {
  options.value(comms_option, "LIST", "only these commands", names_into(filter.comms));
  options.repeatable();
  options.value("-d,--dsos", "LIST", "only these programs, libraries and modules",
                names_into(filter.dsos));
  options.repeatable();
  options.value("-S,--symbols", "LIST", "only these symbols or hexadecimal addresses",
                names_into(filter.symbols));
  options.repeatable();
  options.value("--addr-range", "N", "each address of -S stands for the N bytes from it on",
                integer_into(filter.address_range, 1, UINT64_MAX));
  options.value("--pid", "LIST", "only these processes", parse_into(filter.pids, id_list_value));
  options.value("--tid", "LIST", "only these threads", parse_into(filter.tids, id_list_value));
  options.value(cpu_option, "LIST", "only these CPUs, such as 0,2-3",
                parse_into(filter.cpus, cpu_list_value));
}

void declare_naming(Options& options, resolve::NamingSettings& naming) {
  using Inlining = resolve::NamingSettings::Inlining;
  options.flag("--inline", "show inlined functions in all stacks (default: in DWARF stacks)",
               [&](bool on) { naming.inlining = on ? Inlining::InAllFrames : Inlining::None; });
  options.flag("--demangle", "demangle C++ and Rust names (the default)", naming.demangle);
  declare_kernel_demangling(options, naming);
  declare_addr2line(options);
  options.inert("--addr2line-style", "lines are read with libdw", Options::Value::Required, "LIST");
  options.yield_abbreviations();
  options.inert("--unwind-style", "--unwinder chooses", Options::Value::Required, "LIST");
  options.yield_abbreviations();
  options.flag("--full-source-path", "show source files with their folders",
               naming.full_source_paths);
}

constexpr auto kUnwinders = std::to_array<Choice<unwind::UnwinderKind>>(
    {{"builtin", unwind::UnwinderKind::Builtin}, {"libunwind", unwind::UnwinderKind::Libunwind}});

}  // namespace

Options::Handler names_into(std::vector<std::string>& names) {
  return [&names](std::string_view list) {
    for (std::string_view item : split(list, ',')) {
      if (!consume_prefix(item, "file://")) {
        names.emplace_back(item);
        continue;
      }
      const std::string lines = read_file(std::string(item));
      for (const std::string_view line : split(lines, '\n')) names.emplace_back(line);
    }
  };
}

resolve::SampleResolver open_samples(const std::string& path, resolve::ResolverSettings settings,
                                     Diagnostics& diagnostics,
                                     const perfdata::ReadSettings& records) {
  const auto open =
      settings.trace ? output::open_for_several_passes : output::open_recording_or_bundle;
  auto source = open(path, &settings.paths, diagnostics, records);
  if (is_directory(path)) settings.kernel_files.recording_folder = path;
  return {std::move(source), settings, diagnostics};
}

void declare_jobs(Options& options, size_t& jobs) {
  constexpr uint64_t kMostJobs = 1024;
  jobs = available_cpus();
  options.value("--jobs", "N", "read with at most N threads (default: one for each CPU)",
                integer_into(jobs, 1, kMostJobs));
}

void declare_guest_filters(Options& options, analysis::FilterSettings& filter) {
  options.value("--guest-pid", "LIST", "only these processes of guests",
                parse_into(filter.guest_pids, id_list_value));
  options.yield_abbreviations();
  options.value("--guest-tid", "LIST", "only these threads of guests",
                parse_into(filter.guest_tids, id_list_value));
  options.yield_abbreviations();
  options.value("--guest-cgroup", "LIST", "only these containers, units or cgroups of guests",
                names_into(filter.guest_cgroups));
  options.repeatable();
  options.yield_abbreviations();
  options.value("--guest-state", "LIST",
                "only guests' tasks that wait in these states, such as D,R",
                parse_into(filter.guest_states, guest_states_value));
  options.yield_abbreviations();
}

std::vector<char> guest_states_value(std::string_view list) {
  std::vector<char> states;
  std::ranges::remove_copy(list, std::back_inserter(states), ',');
  const auto is_state = [](char letter) { return resolve::guest_state_name(letter) != "-"; };
  if (states.empty() || !std::ranges::all_of(states, is_state)) {
    fail_usage("expected states out of {}, such as D,R, not '{}'", resolve::kGuestStates,
               printable(list));
  }
  return states;
}

void declare_owner_filters(Options& options, analysis::FilterSettings& filter) {
  options.value("--owner", kVmValue, "only these guests, with all that the host does for them",
                [&](std::string_view list) {
                  for (const std::string_view vm : split(list, ',')) filter.owners.emplace_back(vm);
                });
  options.repeatable();
  options.yield_abbreviations();
  options.words("--side", "LIST", "only these sides: {}", choice_names(resolve::kSides),
                [&](std::string_view list) {
                  for (const std::string_view side : split(list, ','))
                    filter.sides.push_back(choose(resolve::kSides, side).value);
                });
  options.repeatable();
  options.yield_abbreviations();
}

void declare_grouping(Options& options, resolve::NamingSettings& naming) {
  options.flag("--group-unnamed", "join the unnamed addresses of one function, as in nginx+0x4a2b0",
               naming.group_unnamed);
  options.yield_abbreviations();
}

void declare_kernel_demangling(Options& options, resolve::NamingSettings& naming) {
  options.flag("--demangle-kernel", "demangle kernels' names too (default: as the others)",
               naming.demangle_kernel);
  options.yield_abbreviations();
}

void declare_max_stack(Options& options, resolve::ResolverSettings& resolver) {
  options.value("--max-stack", "N", "read only the innermost N frames of a stack (default: 127)",
                integer_into(resolver.max_stack, 0, kDeepestStack));
}

void declare_ignored_callees(Options& options, analysis::FilterSettings& filter) {
  options.value("--ignore-callees", "REGEX", "give matching functions their callees' samples",
                filter.ignored_callees);
  options.yield_abbreviations();
}

void HostKernelOptions::declare(Options& options, bool yields) {
  options.value("--kallsyms", kFileValue, "a copy of the host's /proc/kallsyms", kallsyms);
  if (yields) options.yield_abbreviations();
  options.value("-k,--vmlinux", kFileValue, "the host kernel's ELF file", vmlinux);
  if (yields) options.yield_abbreviations();
  options.flag("--ignore-vmlinux", "use no vmlinux for the host", ignores_vmlinux);
  options.yield_abbreviations();
}

void HostKernelOptions::complete(ksyms::KernelFiles& files) const {
  files.kallsyms = kallsyms;
  files.vmlinux = ignores_vmlinux ? "" : vmlinux;
  files.seeks_host_vmlinux = !ignores_vmlinux;
}

void declare_modules(Options& options) {
  options.inert("-m,--modules", "modules' symbols are always read");
  options.yield_abbreviations();
}

void declare_addr2line(Options& options) {
  options.inert("--addr2line", "lines are read with libdw", Options::Value::Required, kFileValue);
  options.yield_abbreviations();
}

void declare_percentage(Options& options, bool& relative) {
  static constexpr auto kBases =
      std::to_array<Choice<bool>>({{"absolute", false}, {"relative", true}});
  options.choice("--percentage", "", "shares of all samples (default), or of the selected", kBases,
                 relative);
}

void declare_stitching(Options& options, resolve::ResolverSettings& resolver) {
  options.flag("--stitch-lbr", "continue an LBR call stack from the thread's last one, as a guess",
               resolver.stitches_lbr);
  options.yield_abbreviations();
}

void declare_force(Options& options) { options.inert("-f,--force", "any readable file is read"); }

void ReadingOptions::declare(Options& options) {
  declare_input(options);
  declare_for_any_file(options, "-c,--comms", "-C,--cpu");
}

void ReadingOptions::declare_input(Options& options) {
  options.value("-i,--input", kFileValue, "the recording; - is standard input (default: perf.data)",
                input);
  options.value("--vm", kVmValue, "only these guests, by name, uuid or pid, or 'all'",
                [this](std::string_view list) {
                  for (const std::string_view vm : split(list, ',')) filter.vms.emplace_back(vm);
                });
  options.repeatable();
  options.value("--time", "SPANS",
                "only these times: START,STOP in seconds, or shares such as 10%/2 and 0%-25%",
                [this](auto text) { filter.times = analysis::TimeRanges(text); });
}

void ReadingOptions::declare_for_any_file(Options& options, std::string_view comms_option,
                                          std::string_view cpu_option) {
  declare_force(options);
  declare_jobs(options, resolver.jobs);
  trace.declare(options, resolver.trace);
  declare_filters(options, filter, comms_option, cpu_option);
  declare_guest_filters(options, filter);
  declare_owner_filters(options, filter);
  declare_naming(options, resolver.naming);
  declare_grouping(options, resolver.naming);
  declare_max_stack(options, resolver);
  host_kernel.declare(options);
  options.value("--symfs", kFolderValue, "look for the host's files under DIR",
                resolver.paths.symfs);
  options.choice("--unwinder", "NAME", "for DWARF stacks: {} (default: builtin)", kUnwinders,
                 resolver.unwinder);
}

resolve::SampleResolver ReadingOptions::open(Diagnostics& diagnostics) const {
  resolve::ResolverSettings settings = resolver;
  std::vector<ksyms::GuestPath>& roots = settings.kernel_files.guest_roots;
  const auto open_again = [&](Diagnostics& unheard) {
    return output::open_recording_or_bundle(input, nullptr, unheard);
  };
  roots = disks::roots_from_disks({input, roots, uses_noted_disks, filter.vms, open_again},
                                  diagnostics);
  return open_samples(input, std::move(settings), diagnostics, records);
}

bool ReadingOptions::can_be_read_again() const {
  std::error_code missing;
  return input != "-" && !std::filesystem::is_other(input, missing);
}

void complete_resolver(resolve::ResolverSettings& resolver, const Context& context) {
  resolver.kernel_files = context.guests.files;
  resolver.guest_code = context.guests.run_vmm_code;
  resolver.paths.buildid_dir = context.buildid_dir;
}

void ReadingOptions::complete(const Context& context) {
  raise_descriptor_limit();  // each program that was hit stays open
  if (input.empty()) input = default_input(context);
  resolver.on_progress = context.show_progress;
  complete_resolver(resolver, context);
  uses_noted_disks = context.guests.uses_noted_disks;
  host_kernel.complete(resolver.kernel_files);
  resolver.kernel_files.vms_of_interest = filter.vms;
  if (!resolver.paths.symfs.empty() && !is_directory(resolver.paths.symfs)) {
    fail("--symfs {} is not a folder", resolver.paths.symfs);
  }
  if (context.kvm) {
    filter.host = context.kvm->host;
    filter.guests = context.kvm->guest;
  }
}

}  // namespace kvmprof::cli
