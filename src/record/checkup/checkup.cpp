#include "kvmprof/record/checkup/checkup.h"

#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "kvmprof/base/os/descriptor_limit.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/catalog/tracepoint_folder.h"
#include "kvmprof/events/open/event_fallbacks.h"
#include "kvmprof/events/open/kernel_limits.h"
#include "kvmprof/events/open/perf_event_open.h"
#include "kvmprof/events/rings/ring_set.h"
#include "kvmprof/kvm/ram/memslots.h"
#include "kvmprof/kvm/ram/vmm_access.h"
#include "kvmprof/kvm/real_time.h"

#include "host/this_machine.h"

namespace kvmprof::record {
namespace {

using enum Capability::Answer;

// The highest kernel.perf_event_paranoid that allows each.
constexpr int kForUserSpace = 2;
constexpr int kForKernel = 1;
constexpr int kForCpus = 0;
constexpr int kForTracepoints = -1;

constexpr const char* kAsRoot = "sudo kvmprof check";

std::string sysctl_command(std::string_view name, auto value) {
  return fmt::format("sudo sysctl kernel.{}={}", name, value);
}

void lower_paranoia(Capability& capability, int level) {
  if (events::perf_sysctl("paranoid").value_or(level) > level) {
    capability.commands.push_back(sysctl_command("perf_event_paranoid", level));
  }
}

// A test event is never switched on.
perfdata::Attr test_event(uint32_t type, uint64_t config, bool in_kernel) {
  perfdata::Attr attr = events::idle_event_like({});
  attr.type = type;
  attr.config = config;
  attr.period_or_frequency = 1'000'000;
  attr.set(perfdata::AttrFlag::ExcludeGuest);  // see has_mediated_pmu()
  attr.set(perfdata::AttrFlag::ExcludeKernel, !in_kernel);
  attr.set(perfdata::AttrFlag::ExcludeHypervisor, !in_kernel);
  return attr;
}

perfdata::Attr test_clock(bool in_kernel) {
  return test_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, in_kernel);
}

Capability try_event(Capability capability, const perfdata::Attr& attr, int level,
                     events::EventTarget target = {}) {
  if (events::open_perf_event(attr, target)) return capability;
  const int code = errno;
  const bool denied = code == EACCES || code == EPERM;
  capability.answer = denied || code == ENOSYS ? No : Unavailable;
  if (denied) lower_paranoia(capability, level);
  capability.detail +=
      capability.commands.empty()
          ? ": " + events::explain_refusal(code, attr,
                                           target.tid == events::TargetThread::kEveryThread)
          : fmt::format(": kernel.perf_event_paranoid is {}",
                        events::perf_sysctl("paranoid").value_or(0));
  return capability;
}

Capability check_counters() {
  Capability counters =
      try_event({.name = "counters", .detail = "sample cycles"},
                test_event(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, false), kForUserSpace);
  if (counters.answer == Unavailable) {
    counters.detail = "no PMU samples cycles here, so record uses cpu-clock";
  }
  return counters;
}

Capability check_kernel_names() {
  Capability names{.name = "kernel-names", .detail = "see the addresses in /proc/kallsyms"};
  if (read_kernel_text_start() != 0) return names;
  const std::string level = read_line("/proc/sys/kernel/kptr_restrict");
  names.answer = No;
  names.detail += fmt::format(": kernel.kptr_restrict is {} and kernel.perf_event_paranoid is {}",
                              level, events::perf_sysctl("paranoid").value_or(0));
  if (geteuid() == 0 && level == "2") {
    names.commands = {sysctl_command("kptr_restrict", 1)};
    return names;
  }
  if (level != "0") names.commands = {sysctl_command("kptr_restrict", 0)};
  lower_paranoia(names, kForKernel);
  return names;
}

Capability check_unmounted_tracefs(Capability tracepoints) {
  // fsopen takes the rights that mounting does, and mounts nothing.
  if (UniqueFd(static_cast<int>(syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC)))) {
    tracepoints.detail += "; record will mount tracefs";
  } else if (errno == ENODEV || !is_directory(std::string(events::kUsualTracefs))) {
    tracepoints.answer = Unavailable;
    tracepoints.detail += ": this kernel has no tracefs";
  } else {
    tracepoints.answer = No;
    tracepoints.detail += ": tracefs is not mounted";
    tracepoints.commands = {events::command_to_mount_tracefs(),
                            events::command_to_open_tracefs(events::kUsualTracefs)};
    lower_paranoia(tracepoints, kForTracepoints);
  }
  return tracepoints;
}

Capability check_tracepoints() {
  Capability tracepoints{.name = "tracepoints", .detail = "record tracepoints, as exits does"};
  const std::optional<std::string> folder = events::find_tracefs();
  if (!folder) return check_unmounted_tracefs(tracepoints);
  std::vector<events::Tracepoint> found;
  try {
    found = events::TracepointFolder({.tracefs = *folder}).find("sched", "sched_switch");
  } catch (const Error&) {
    tracepoints.answer = No;
    tracepoints.detail += fmt::format(": {} may not be read", *folder);
    tracepoints.commands = {events::command_to_open_tracefs(*folder)};
    lower_paranoia(tracepoints, kForTracepoints);
    return tracepoints;
  }
  if (found.empty()) return {tracepoints.name, Unavailable, "this kernel has no tracepoints"};
  perfdata::Attr attr = test_event(PERF_TYPE_TRACEPOINT, found.front().id, true);
  attr.sample_type |= PERF_SAMPLE_RAW;
  return try_event(tracepoints, attr, kForTracepoints);
}

Capability check_buffers(const events::Targets& targets) {
  Capability buffers{.name = "buffers", .detail = "lock buffers of the default size"};
  const auto note_shortage = [&] {
    const size_t needed = events::default_locked_bytes_per_cpu(targets.cpus.size());
    buffers.answer = No;
    buffers.detail += ": " + events::explain_locked_memory_limit();
    buffers.commands = {sysctl_command("perf_event_mlock_kb", needed / 1024)};
  };
  Diagnostics shortage([&](const Diagnostic&) { note_shortage(); });
  events::EventPlan plan;
  plan.events.emplace_back();
  try {
    events::create_rings(targets, plan, std::nullopt, shortage);
  } catch (const Error&) {
    note_shortage();
    if (events::open_perf_event(test_clock(false))) return buffers;
    return {buffers.name, No, "cannot be tried without programs, above"};
  }
  return buffers;
}

Capability check_kvm() {
  if (path_exists("/sys/class/misc/kvm") || path_exists("/dev/kvm")) {
    return {"kvm", Yes, "KVM is loaded"};
  }
  const std::string cpus = try_read_file("/proc/cpuinfo").value_or("");
  for (const auto& [flag, module] : {std::pair{" svm ", "kvm_amd"}, {" vmx ", "kvm_intel"}}) {
    if (cpus.find(flag) == std::string::npos) continue;
    return {"kvm", No, "KVM is not loaded", {fmt::format("sudo modprobe {}", module)}};
  }
  return {"kvm", Unavailable, "this CPU runs no VMs, or its firmware forbids it"};
}

bool may_trace(int pid) {
  try {
    kvm::check_vmm_access(pid);
    return true;
  } catch (const kvm::VmmUnreadable&) {
    return false;
  }
}

// To a child, we are what a VMM is to us: a process of the same user that it did not start.
bool may_trace_strangers() {
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child == 0) _exit(may_trace(getppid()) ? 0 : 1);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) fail_errno("cannot start a process");
  return status == 0;
}

Capability check_ptrace() {
  Capability ptrace{.name = "ptrace", .detail = "look into this user's VMMs, as --vm does"};
  if (may_trace_strangers()) return ptrace;
  const std::string scope = read_line("/proc/sys/kernel/yama/ptrace_scope");
  ptrace.answer = No;
  if (scope.empty() || scope == "0") {
    ptrace.detail += ": a security policy forbids it";
  } else if (scope == "3") {
    ptrace.detail += ": kernel.yama.ptrace_scope is 3, which holds until the next boot";
  } else {
    ptrace.detail += ": kernel.yama.ptrace_scope is " + scope;
    ptrace.commands = {sysctl_command("yama.ptrace_scope", 0)};
  }
  return ptrace;
}

Capability check_all_vms(const kvm::RunningVms& running) {
  Capability vms{.name = "vms", .detail = count_of(running.vms.size(), "running VM") + " found"};
  if (running.uninspected == 0) return vms;
  vms.answer = No;
  vms.detail += "; " + running.blind_spot();
  if (geteuid() != 0) vms.commands = {kAsRoot};
  return vms;
}

// The conditions of a host that follow limit what is recorded or change how, but forbid nothing. So
// none of them is a `no`.
Capability check_memslots() {
  const std::string obstacle = kvm::MemslotReader().obstacle();
  if (obstacle.empty()) return {"memslots", Yes, "read KVM's memslots, and so all RAM of any VMM"};
  return {"memslots", Unavailable, "the layout of a guest's RAM is inferred: " + obstacle};
}

Capability check_overcommit() {
  const bool has_swap = split(trim(try_read_file("/proc/swaps").value_or("")), '\n').size() > 1;
  return {"overcommit", Yes,
          fmt::format(
              "read guests without making them grow: {}; {}",
              kvm::ksm_runs() ? "KSM runs, so holds take a little longer" : "KSM is off",
              has_swap ? "pages that hold what is asked for are swapped in" : "there is no swap")};
}

Capability check_guest_cycles(const Capability& counters) {
  Capability cycles{"guest-cycles", Unavailable, "guests are sampled by cpu-clock: "};
  if (events::has_mediated_pmu()) {
    cycles.detail += "KVM's mediated vPMU gives them the counters";
  } else if (counters.answer != Yes) {
    cycles.detail += "see counters";
  } else if (events::parse_events({"cycles"}).size() > 1) {
    cycles.detail = "guest stacks are taken by cpu-clock: this CPU has several kinds of core";
  } else {
    return {cycles.name, Yes, "sample guests and take their stacks by cycles"};
  }
  return cycles;
}

std::string obstacle_to(const kvm::Vm& vm) {
  if (!may_trace(vm.pid)) return "its VMM may not be traced; see `kvmprof check ptrace`";
  if (!events::open_perf_event(test_clock(true), {.tid = vm.pid})) {
    return "its VMM may not be sampled; see `kvmprof check kernel`";
  }
  if (kill(vm.pid, 0) != 0) return "its VMM may not be signalled, which guest stacks need";
  return "";
}

std::string late_signals_of(const kvm::Vm& vm, std::vector<std::string>& commands) {
  std::string cause;
  for (const kvm::Vcpu& vcpu : vm.vcpus) {
    const std::optional<kvm::LateSignals> late = kvm::late_signals_to(vcpu.tid);
    if (!late) continue;
    cause = late->cause;
    if (!late->command.empty() && std::ranges::count(commands, late->command) == 0)
      commands.push_back(late->command);
  }
  return cause;
}

Capability check_vm(const kvm::Vm& vm) {
  Capability capability{.name = capability_name(vm),
                        .detail = fmt::format("record {} with names and stacks",
                                              printable(vm.name.empty() ? vm.program : vm.name))};
  if (kvm::is_encrypted(vm.pid)) {
    return {capability.name, Unavailable,
            capability.detail + ": it is encrypted, and is left alone"};
  }
  std::string obstacle = obstacle_to(vm);
  if (!obstacle.empty() && geteuid() != 0) capability.commands = {kAsRoot};
  for (const kvm::Vcpu& vcpu : vm.vcpus) {
    const uint32_t tracer = ProcessStatus(vcpu.tid).number("TracerPid").value_or(0);
    if (tracer == 0 || !obstacle.empty()) continue;
    obstacle = fmt::format("process {} traces a vCPU already; detach it",
                           ProcessStatus(static_cast<int>(tracer)).number("Tgid").value_or(tracer));
  }
  if (obstacle.empty()) obstacle = late_signals_of(vm, capability.commands);
  if (obstacle.empty()) return capability;
  capability.answer = No;
  capability.detail += ": " + obstacle;
  return capability;
}

}  // namespace

std::string capability_name(const kvm::Vm& vm) { return fmt::format("vm:{}", vm.pid); }

std::vector<Capability> check_capabilities() {
  raise_descriptor_limit();
  Diagnostics unheard;
  const events::Targets machine = events::find_targets({.all_cpus = true}, std::nullopt, unheard);
  const kvm::RunningVms running = kvm::find_running_vms();
  const Capability counters = check_counters();
  std::vector<Capability> capabilities{
      try_event({.name = "programs", .detail = "sample this user's programs"}, test_clock(false),
                kForUserSpace),
      counters,
      try_event({.name = "kernel", .detail = "sample the kernel and guests"}, test_clock(true),
                kForKernel),
      check_kernel_names(),
      try_event({.name = "cpus", .detail = "sample whole CPUs, as -a does"}, test_clock(true),
                kForCpus, {.tid = events::TargetThread::kEveryThread, .cpu = machine.cpus.front()}),
      check_tracepoints(),
      check_buffers(machine),
      check_kvm(),
      check_ptrace(),
      check_all_vms(running),
      check_memslots(),
      check_overcommit(),
      check_guest_cycles(counters)};
  std::ranges::transform(running.vms, std::back_inserter(capabilities), check_vm);
  return capabilities;
}

}  // namespace kvmprof::record
