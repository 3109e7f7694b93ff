#include "options/refusals.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "kvmprof/base/text.h"

namespace kvmprof::cli {
namespace {

struct OptionRefusal {
  std::string_view commands;  // parted by commas
  std::string_view options;   // parted by blanks, each as Options takes its names
  std::string_view reason;
  std::string_view instead;
};

constexpr auto kOptionRefusals = std::to_array<OptionRefusal>({
    {"", "-p,--paginate", "kvmprof pages only on a terminal", "pipe its output into the pager"},
    {"", "--exec-path --html-path", "kvmprof has neither helper programs nor pages in HTML",
     "see 'man kvmprof'"},
    {"", "--list-cmds --list-opts", "kvmprof's completion does not ask the program",
     "see 'kvmprof --help'"},
    {"", "--debug --debug-file --debugfs-dir",
     "kvmprof has no log of its workings, and finds tracefs by itself",
     "use 'kvmprof record -v' and 'kvmprof check'"},
    {"top", "-D,--dump-symtab", "top does not list its tables of symbols",
     "use nm, or 'kvmprof guest kallsyms'"},
    {"top", "--branch-history", "top does not put branches into stacks",
     "use 'kvmprof record -b -g' and 'kvmprof report --branch-history'"},
    {"diff", "--cycles-hist --stream", "diff compares only the sums of blocks' cycles",
     "use -c cycles, or 'perf diff' on the same files"},
    {"record,report", "--latency --parallelism", "kvmprof does not weigh samples by parallelism",
     "use 'kvmprof record --off-cpu'"},
    {"record", "--off-cpu-thresh --setup-filter", "kvmprof loads no BPF programs for these",
     "--off-cpu needs no threshold, and --filter no set-up"},
    {"record", "--data-mmap --sample-mem-info", "kvmprof does not record these apart", "use -d"},
    {"script", "--merge-callchains", "kvmprof always joins a deferred stack to its sample",
     "-D shows the records apart"},
    {"annotate", "--data-type --code-with-type --type-stat --insn-stat",
     "kvmprof does not infer the types of data",
     "use 'kvmprof report --mem-mode', or 'perf annotate' on the same file"},
    {"annotate", "--skip-empty", "--group always has a column for each event",
     "without --group, an event that has no samples prints nothing"},
    {"list", "-j,--json -o,--output", "list prints only text, on standard output",
     "use --raw-dump or --details, and redirect it"},
    {"script", "-s,--script -g,--gen-script -l,--list", "kvmprof embeds neither Python nor Perl",
     "pipe 'kvmprof script -F FIELDS' into your program, or run 'perf script' on the same file"},
    {"script", "--dlfilter --dlarg --list-dlfilters", "kvmprof loads no filter plug-ins",
     "choose samples with --comms, --dsos, --symbols or --time, or run 'perf script' on the same "
     "file"},
    {"record", "--clang-path --clang-opt", "kvmprof compiles no BPF programs",
     "choose among a tracepoint's events with --filter, or use bpftrace"},
    {"stat",
     "-M,--metrics --metric-only --metric-no-group --metric-no-merge --metric-no-threshold "
     "--topdown --td-level -T,--transaction --smi-cost --iostat --record-tpebs --tpebs-mode",
     "kvmprof has no tables of vendors' metrics",
     "name the events with -e, and compute from the fields of -x or -j"},
    {"stat", "--cputype --pmu-filter --hybrid-merge", "kvmprof counts each kind of core apart",
     "name the PMU with the event, as in -e cpu_core/cycles/"},
    {"stat", "--per-cache --per-cluster --percore-show-thread",
     "kvmprof adds up CPUs only by core, die, socket and node", "use --per-core or -A"},
    {"stat", "--for-each-cgroup", "kvmprof does not repeat events for each cgroup",
     "give each cgroup its own -e and -G, or use --vm all"},
    {"stat", "--hide-zero-events", "kvmprof prints a line for each event",
     "filter the lines of -x or -j"},
    {"inject", "-s,--sched-stat", "kvmprof does not join the scheduler's tracepoints afterwards",
     "'kvmprof record --off-cpu' records where and how long tasks wait"},
    {"inject", "--itrace --strip --vm-time-correlation", "inject copies a hardware trace as it is",
     "decode it with 'kvmprof script --itrace' or 'kvmprof report --itrace'"},
    {"inject", "--guest-data --guestmount", "inject does not merge in a guest's own recording",
     "'kvmprof record --vm' takes a guest's names and stacks from the host"},
    {"inject", "-k,--vmlinux --ignore-vmlinux --kallsyms", "inject needs no names of a kernel",
     "give them to 'kvmprof report' or 'kvmprof script'"},
    {"inject", "--known-build-ids", "inject takes a build id only from its file",
     "put the files under a folder, and name that with --symfs"},
    {"inject", "-B,--mmap2-buildids --mmap2-buildid-all", "inject leaves map records as they are",
     "use -b or --buildid-all, or 'kvmprof record --buildid-mmap'"},
    {"inject", "--convert-callchain --unwind-style --aslr", "inject leaves samples as they are",
     "'kvmprof export' writes their stacks by name"},
    {"buildid-cache", "-k,--kcore", "kvmprof takes no kernel's code from the cache",
     "'kvmprof record --kcore' keeps it with the recording"},
    {"buildid-cache", "--debuginfod", "buildid-cache downloads nothing",
     "set DEBUGINFOD_URLS for the command that reads the recording"},
    {"report,annotate", "--gtk", "kvmprof has no GTK interface",
     "use --tui, or open the page from 'kvmprof export -o graph.html'"},
});

struct CommandRefusal {
  std::string_view names;  // parted by blanks
  std::string_view reason;
  std::string_view instead;
};

constexpr auto kCommandRefusals = std::to_array<CommandRefusal>({
    {"sched timechart", "kvmprof draws no timeline of the scheduler",
     "'kvmprof why' and 'kvmprof record --off-cpu' tell who waits, and for what"},
    {"lock kmem kwork", "kvmprof has no analyses of single kernel subsystems",
     "record their tracepoints with 'kvmprof record -g -e', and read that with 'kvmprof report'"},
    {"mem", "kvmprof does not choose a CPU's memory events",
     "name one to 'kvmprof record -d -W -e', and read that with 'kvmprof report --mem-mode'"},
    {"c2c", "kvmprof has no analysis of shared cache lines",
     "use 'kvmprof report --mem-mode --sort dcacheline,snoop', or 'perf c2c report' on the file"},
    {"trace ftrace", "kvmprof does not trace calls as they happen",
     "use strace or trace-cmd, or 'kvmprof record -e' with tracepoints and then 'kvmprof script'"},
    {"probe", "kvmprof does not define tracepoints",
     "add them with 'perf probe' or in tracefs; 'kvmprof record -e' then takes them"},
    {"data", "kvmprof writes neither CTF nor perf's JSON",
     "use 'kvmprof export', or 'perf data convert' on the same file"},
    {"iostat", "kvmprof does not map PCIe ports to their counters",
     "name the uncore events to 'kvmprof stat -a -e'"},
    {"daemon", "kvmprof does not supervise recorders",
     "run 'kvmprof record --switch-output' as a service, with --control"},
    {"config", "kvmprof reads no configuration file", "pass options, or put them into an alias"},
    {"kallsyms", "kvmprof does not look up the host's symbols by name", "search /proc/kallsyms"},
    {"bench test", "kvmprof has neither benchmarks nor self-tests built in",
     "'kvmprof check' tells what works on this machine"},
});

bool names_word(std::string_view list, char separator, std::string_view word) {
  return std::ranges::count(split(list, separator), word) > 0;
}

}  // namespace

void declare_refusals(std::string_view command, Options& options) {
  for (const OptionRefusal& refusal : kOptionRefusals) {
    if (refusal.commands != command && !names_word(refusal.commands, ',', command)) continue;
    for (const std::string_view names : split(refusal.options, ' '))
      options.refuse(names, refusal.reason, refusal.instead);
  }
}

std::string explain_missing_command(std::string_view name) {
  for (const CommandRefusal& refusal : kCommandRefusals) {
    if (names_word(refusal.names, ' ', name))
      return fmt::format("\n{}\n{}", refusal.reason, refusal.instead);
  }
  return {};
}

}  // namespace kvmprof::cli
