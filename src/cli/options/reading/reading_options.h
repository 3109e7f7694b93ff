#pragma once

#include <string>

#include "kvmprof/analysis/samples/filter.h"
#include "kvmprof/cli/command.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/resolve/sample_resolver.h"

#include "options/reading/trace_options.h"

namespace kvmprof::cli {

// `path` may be a bundle.
resolve::SampleResolver open_samples(const std::string& path, resolve::ResolverSettings settings,
                                     Diagnostics& diagnostics,
                                     const perfdata::ReadSettings& records = {});

// What the user says of the host kernel's symbols.
struct HostKernelOptions {
  // In `top` they are newer than the rest.
  void declare(Options& options, bool yields = false);
  void complete(ksyms::KernelFiles& files) const;

  std::string kallsyms;
  std::string vmlinux;
  bool ignores_vmlinux = false;
};

// What the commands that read samples have in common: the file, its symbols, and filters.
struct ReadingOptions {
  void declare(Options& options);
  // Only -i, --vm and --time.
  void declare_input(Options& options);
  // All but -i, --vm and --time, for `diff`, which has perf's own letters for two filters.
  void declare_for_any_file(Options& options, std::string_view comms_option,
                            std::string_view cpu_option);
  // Adds what the words before the command say.
  void complete(const Context& context);
  // For a command that shows neither `owner` nor `side`, which a filter may still need.
  void show_no_owners() {
    resolver.foresees_owners = !filter.owners.empty() || !filter.sides.empty();
  }
  resolve::SampleResolver open(Diagnostics& diagnostics) const;
  // Otherwise the input is a pipe.
  bool can_be_read_again() const;

  std::string input;
  HostKernelOptions host_kernel;
  bool uses_noted_disks = false;
  perfdata::ReadSettings records;
  resolve::ResolverSettings resolver;
  analysis::FilterSettings filter;
  TraceOptions trace;
};

// What the words before a command that reads samples say about their names.
void complete_resolver(resolve::ResolverSettings& resolver, const Context& context);

// As in perf, "file://PATH" stands for the lines of that file.
Options::Handler names_into(std::vector<std::string>& names);
void declare_guest_filters(Options& options, analysis::FilterSettings& filter);
std::vector<char> guest_states_value(std::string_view list);
void declare_owner_filters(Options& options, analysis::FilterSettings& filter);
void declare_grouping(Options& options, resolve::NamingSettings& naming);
void declare_kernel_demangling(Options& options, resolve::NamingSettings& naming);
void declare_max_stack(Options& options, resolve::ResolverSettings& resolver);
void declare_ignored_callees(Options& options, analysis::FilterSettings& filter);
void declare_percentage(Options& options, bool& relative);
void declare_modules(Options& options);
void declare_addr2line(Options& options);
void declare_stitching(Options& options, resolve::ResolverSettings& resolver);
void declare_force(Options& options);
void declare_jobs(Options& options, size_t& jobs);

}  // namespace kvmprof::cli
