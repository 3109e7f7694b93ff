#include "kvmprof/events/open/event_plan.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/events_counters.h"
#include "kvmprof/events/open/core_counters.h"
#include "kvmprof/events/open/event_shape.h"
#include "kvmprof/events/open/kernel_limits.h"
#include "kvmprof/perfdata/format/clock_event.h"
#include "kvmprof/perfdata/header/off_cpu_events.h"

#include "syntax/event_terms.h"

namespace kvmprof::events {
namespace {

constexpr uint64_t kDefaultFrequency = 4000;
// Low, since each sample with a guest stack holds a vCPU.
constexpr uint64_t kGuestStackFrequency = 99;

uint64_t allowed_frequency(uint64_t wanted, bool is_strict, Diagnostics& diagnostics) {
  const auto limit = static_cast<uint64_t>(perf_sysctl("max_sample_rate").value_or(INT32_MAX));
  if (wanted > limit && wanted != SamplingSettings::kHighestFrequency) {
    if (is_strict) {
      fail("cannot sample at {} Hz: kernel.perf_event_max_sample_rate is {}, which root can raise",
           wanted, limit);
    }
    diagnostics.count(kFrequencyLowered, limit, wanted);
  }
  return std::min(wanted, limit);
}

void set_rate(ChosenEvent& event, const SamplingSettings& settings, uint64_t default_frequency,
              Diagnostics& diagnostics) {
  const bool has_own_rate = event.terms.period || event.terms.frequency;
  std::optional<uint64_t> period = has_own_rate ? event.terms.period : settings.period;
  const auto frequency = has_own_rate ? event.terms.frequency : settings.frequency;
  const bool is_tracepoint = event.attr.type == PERF_TYPE_TRACEPOINT;
  const bool is_breakpoint = event.attr.type == PERF_TYPE_BREAKPOINT;
  if ((is_tracepoint || is_breakpoint) && !period && !frequency) period = 1;

  event.attr.set(perfdata::AttrFlag::Frequency, !period);
  event.attr.period_or_frequency =
      period ? *period
             : allowed_frequency(frequency.value_or(default_frequency),
                                 settings.shape.strict_frequency, diagnostics);
  // With the period in each sample, the kernel samples every occurrence of a software event.
  if (settings.with_period.value_or(!period || (is_tracepoint && period == 1))) {
    event.attr.sample_type |= PERF_SAMPLE_PERIOD;
  }
}

void set_fields(ChosenEvent& event, const SamplingSettings& settings, const Targets& targets) {
  if (event.terms.time == false) fail_usage("{}: samples always have a time", event.name);
  perfdata::Attr& attr = event.attr;
  attr.sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
  if (settings.with_raw_data || attr.type == PERF_TYPE_TRACEPOINT) {
    attr.sample_type |= PERF_SAMPLE_RAW | PERF_SAMPLE_CPU;
  }
  if (settings.with_cpu || targets.kind == Targets::Kind::Cpus) {
    attr.sample_type |= PERF_SAMPLE_CPU;
  }
  if (settings.with_address) attr.sample_type |= PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC;
  if (settings.with_cgroups) attr.sample_type |= PERF_SAMPLE_CGROUP;
  if (event.reads_group) attr.sample_type |= PERF_SAMPLE_READ;
  attr.read_format = PERF_FORMAT_ID | PERF_FORMAT_LOST;
  if (settings.shape.running_times || settings.shape.counts_of_threads)
    attr.read_format |= PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
  attr.set(perfdata::AttrFlag::SampleIdAll);
  attr.set(perfdata::AttrFlag::UseClockId, settings.clock.has_value());
  attr.clock_id = settings.clock.value_or(0);
}

void set_scope(ChosenEvent& event, const SamplingSettings& settings, const Targets& targets) {
  perfdata::Attr& attr = event.attr;
  if (!event.chose_machine) {
    if (!settings.host || !settings.guests)
      attr.set(perfdata::AttrFlag::ExcludeGuest, !settings.guests);
    attr.set(perfdata::AttrFlag::ExcludeHost, !settings.host);
  }
  attr.set(perfdata::AttrFlag::Inherit, event.terms.inherit.value_or(targets.follow_children));
}

// The members of a group are switched on and off with their leader.
void join_group(std::span<PlannedEvent> group, bool delayed, const Targets& targets) {
  perfdata::Attr& leader = group.front().attr;
  leader.set(perfdata::AttrFlag::Disabled);
  leader.set(perfdata::AttrFlag::EnableOnExec, targets.kind == Targets::Kind::Command && !delayed);
  if (!leader.samples(PERF_SAMPLE_READ)) return;

  // With this flag, counts are taken to be those of single threads.
  const bool inherits =
      leader.has(perfdata::AttrFlag::Inherit) && targets.kind != Targets::Kind::Cpus;
  for (PlannedEvent& event : group) {
    event.attr.set(perfdata::AttrFlag::Inherit, inherits);
    if (group.size() > 1) event.attr.read_format |= PERF_FORMAT_GROUP;
  }
  for (PlannedEvent& member : group.subspan(1)) {
    member.attr.set(perfdata::AttrFlag::Frequency, false);
    member.attr.period_or_frequency = 0;
    member.attr.sample_type = leader.sample_type;
    member.attr.branch_sample_type = leader.branch_sample_type;
    member.attr.sample_regs_user = leader.sample_regs_user;
    member.attr.sample_stack_user = leader.sample_stack_user;
  }
}

void assign_cgroups(std::vector<PlannedEvent>& events, const std::vector<std::string>& names) {
  if (names.size() > events.size()) {
    fail_usage("-G names {} for {}; give an -e for each", count_of(names.size(), "cgroup"),
               count_of(events.size(), "event"));
  }
  for (size_t i = 0; i < events.size(); ++i) {
    const size_t name = names.size() == 1 ? 0 : i;
    if (name < names.size() && !names[name].empty()) events[i].cgroup = open_cgroup(names[name]);
  }
}

// The scheduler's events happen in whichever thread runs, and not every kernel also shows a wakeup
// to the woken thread.
void watch_all_threads(PlannedEvent& event, const Targets& targets) {
  event.cgroup = {};
  event.whole_cpus = targets.kind != Targets::Kind::Cpus;
  // No exec would switch on an event of a whole CPU.
  if (targets.kind == Targets::Kind::Command) event.attr.set(perfdata::AttrFlag::Disabled, false);
}

uint64_t tracking_flags(const SamplingSettings& settings, const EventPlan& plan) {
  using enum perfdata::AttrFlag;
  perfdata::Attr attr;
  for (const auto flag : {Mmap, Mmap2, Comm, CommExec, Task, Ksymbol}) attr.set(flag);
  // perf reads a program's unwind tables through its data maps.
  attr.set(MmapData, settings.with_address || plan.largest_stack_copy() > 0);
  attr.set(BuildId, settings.build_ids_in_maps);
  attr.set(Cgroup, settings.with_cgroups);
  attr.set(Namespaces, settings.with_namespaces);
  return attr.flags;
}

std::vector<ChosenEvent> default_events(const SamplingSettings& sampling,
                                        const TargetSettings& chosen, const Targets& targets,
                                        const KernelFolders& folders, Diagnostics& diagnostics) {
  // Only a clock's samples can be added to time off the CPU.
  if (sampling.host_off_cpu || sampling.guest_off_cpu) return parse_events({"cpu-clock"}, folders);
  // Not precise, since on Intel a precise event cannot sample a guest.
  std::vector<ChosenEvent> events = parse_events({"cycles"}, folders);
  if (has_mediated_pmu(folders)) {
    const bool may_meet_guests = targets.kind == Targets::Kind::Cpus || !chosen.vms.empty() ||
                                 std::ranges::any_of(targets.pids(), [](int pid) {
                                   return kvm::describe_vm(pid).has_value();
                                 });
    if (!may_meet_guests || !sampling.guests) {
      for (ChosenEvent& event : events) event.attr.set(perfdata::AttrFlag::ExcludeGuest);
      return events;
    }
    diagnostics.count(kClockForMediatedPmu);
    return parse_events({"cpu-clock"}, folders);
  }
  // A hybrid CPU has cycles for each kind of core, and only one event can hold vCPUs.
  const bool holds_vcpus = !chosen.vms.empty() && (sampling.guest_tasks ||
                                                   sampling.call_graph.mode != CallGraphMode::None);
  if (holds_vcpus && events.size() > 1) return parse_events({"cpu-clock"}, folders);
  for (ChosenEvent& event : events) event.attr.set(perfdata::AttrFlag::ExcludeGuest, false);
  return events;
}

// An event that is recorded anyway keeps its rate. Any other has a sample for each occurrence,
// unless it counts time or the hardware's work.
void add_switch_events(std::vector<ChosenEvent> more, std::vector<ChosenEvent>& chosen) {
  for (ChosenEvent& event : more) {
    if (event.group_size > 1) fail_usage("--switch-output-event takes no group");
    auto same = std::ranges::find(chosen, event.name, &ChosenEvent::name);
    if (same == chosen.end()) {
      const uint32_t type = event.attr.type;
      const bool is_rare = type == PERF_TYPE_TRACEPOINT || type == PERF_TYPE_BREAKPOINT ||
                           (type == PERF_TYPE_SOFTWARE && !is_clock_event(event.attr));
      if (is_rare && !event.terms.period && !event.terms.frequency) event.terms.period = 1;
      event.leader = chosen.size();
      same = chosen.insert(chosen.end(), std::move(event));
    }
    same->switches_output = true;
  }
}

void add_events_aside(std::vector<ChosenEvent> more, std::vector<ChosenEvent>& chosen) {
  for (ChosenEvent& event : more) {
    if (std::ranges::count(chosen, event.name, &ChosenEvent::name) > 0)
      fail_usage("{} is recorded for the exits already; leave it out of -e", event.name);
    event.terms.period = 1;
    event.terms.call_graph = "none";
    event.leader = chosen.size();
    chosen.push_back(std::move(event));
  }
}

void keep_counter_from_guests(ChosenEvent& event, Diagnostics& diagnostics) {
  if (!is_core_counter(event) || event.attr.has(perfdata::AttrFlag::ExcludeGuest)) return;
  if (event.attr.has(perfdata::AttrFlag::ExcludeHost)) {
    fail(
        "{} cannot sample guests under KVM's mediated vPMU, and would keep VMs from starting; use "
        "cpu-clock",
        event.name);
  }
  event.attr.set(perfdata::AttrFlag::ExcludeGuest);
  diagnostics.count(kGuestsLeftOutForMediatedPmu, event.name);
}

void note_limits_of_holds(const ChosenEvent& event, Diagnostics& diagnostics) {
  if (!event.cpus.empty()) diagnostics.count(kHoldsOnSomeCpus, event.name);
  if (event.attr.type == PERF_TYPE_HARDWARE &&
      static_cast<uint32_t>(event.attr.config) == PERF_COUNT_HW_REF_CPU_CYCLES) {
    diagnostics.count(kHoldsShareACounter);
  }
}

EventRole role_of(const ChosenEvent& event, const SamplingSettings& settings, bool may_hold_vcpus) {
  const auto given = settings.roles.find(event.name);
  if (given != settings.roles.end()) return given->second;
  const bool is_for_guests =
      settings.guest_tasks || !event.attr.has(perfdata::AttrFlag::ExcludeGuest);
  return may_hold_vcpus && is_for_guests ? EventRole::HoldsVcpus : EventRole::Plain;
}

// As perf describes its own offcpu-time.
perfdata::Attr as_off_cpu_event(perfdata::Attr attr) {
  attr.type = PERF_TYPE_SOFTWARE;
  attr.config = PERF_COUNT_SW_BPF_OUTPUT;
  attr.period_or_frequency = 1;
  attr.set(perfdata::AttrFlag::Frequency);
  attr.set(perfdata::AttrFlag::ContextSwitch, false);
  return attr;
}

// A wait says little without its stack. So where no option asks for stacks, they are of the kind
// that an event's terms ask for, or else by frame pointers. Only a counter can read the CPU's own.
SamplingTerms stacks_of_waits(const SamplingSettings& settings, const EventPlan& plan) {
  if (settings.call_graph.mode == CallGraphMode::LastBranches) return {.call_graph = "fp"};
  if (settings.call_graph.mode != CallGraphMode::None) return {};
  for (const PlannedEvent& event : plan.events) {
    if (event.attr.samples(PERF_SAMPLE_CALLCHAIN) && event.terms.call_graph != "lbr")
      return event.terms;
  }
  return {.call_graph = "fp"};
}

// The samples must have no raw data, in which newer perfs would look for their fields.
PlannedEvent& add_off_cpu_event(EventPlan& plan, std::string_view name, EventRole role,
                                const SamplingSettings& settings, const Targets& targets) {
  ChosenEvent event;
  event.name = name;
  event.leader = plan.events.size();
  event.terms = stacks_of_waits(settings, plan);
  event.attr = as_off_cpu_event({});
  set_fields(event, settings, targets);
  set_call_graph(event, settings);
  event.attr.set(perfdata::AttrFlag::DeferCallchain, false);
  event.attr.sample_type &= ~uint64_t{PERF_SAMPLE_RAW | PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC};
  event.attr.sample_type |= PERF_SAMPLE_PERIOD;
  return plan.events.emplace_back(PlannedEvent{std::move(event), role, {}});
}

// In the place of offcpu-time, the kernel gives a stack when a thread leaves a CPU, and a record
// when it is back.
void watch_context_switches(PlannedEvent& event, const TargetSettings& chosen,
                            const Targets& targets) {
  if (targets.cpus != targets.online_cpus) {
    fail_usage("--off-cpu needs all CPUs, since a thread may wake up on any; leave out -C");
  }
  event.attr.config = PERF_COUNT_SW_CONTEXT_SWITCHES;
  event.attr.set(perfdata::AttrFlag::Frequency, false);
  event.attr.set(perfdata::AttrFlag::ContextSwitch);
  event.attr.set(perfdata::AttrFlag::Inherit, targets.follow_children);
  event.chose_privilege = true;  // switches happen in the kernel, so user space alone has none
  if (!chosen.cgroups.empty() && !chosen.cgroups.front().empty())
    event.cgroup = open_cgroup(chosen.cgroups.front());
}

}  // namespace

std::optional<size_t> EventPlan::event_with(EventRole role) const {
  const auto found = std::ranges::find(events, role, &PlannedEvent::role);
  if (found == events.end()) return std::nullopt;
  return found - events.begin();
}

perfdata::Attr PlannedEvent::attr_in_file() const {
  return role == EventRole::HostOffCpu ? as_off_cpu_event(attr) : attr;
}

bool PlannedEvent::opens_on(int cpu) const {
  return cpus.empty() || std::ranges::count(cpus, cpu) > 0;
}

size_t EventPlan::largest_stack_copy() const {
  uint32_t size = 0;
  for (const PlannedEvent& event : events) {
    if (event.is_opened()) size = std::max(size, event.attr.sample_stack_user);
  }
  return size;
}

bool EventPlan::defers_stacks() const {
  return std::ranges::any_of(events, [](const perfdata::Event& event) {
    return event.attr.has(perfdata::AttrFlag::DeferCallchain);
  });
}

EventPlan plan_events(const SamplingSettings& sampling, const TargetSettings& chosen_targets,
                      const Targets& targets, Diagnostics& diagnostics,
                      const KernelFolders& folders) {
  const bool is_mediated = has_mediated_pmu(folders);
  const bool looks_into_vms = !chosen_targets.vms.empty();
  EventPlan plan;
  plan.delayed = sampling.delay.count() != 0;
  plan.may_pause = sampling.may_pause;
  std::vector<ChosenEvent> chosen =
      sampling.events.empty()
          ? default_events(sampling, chosen_targets, targets, folders, diagnostics)
          : parse_events(sampling.events, folders);
  narrow_events(chosen, sampling.shape);
  add_switch_events(parse_events(sampling.switch_output_events, folders), chosen);
  add_events_aside(parse_events(sampling.events_aside, folders), chosen);
  for (ChosenEvent& event : chosen) {
    set_fields(event, sampling, targets);
    set_call_graph(event, sampling);
    const bool holds_vcpus =
        looks_into_vms && (sampling.guest_tasks || event.attr.samples(PERF_SAMPLE_CALLCHAIN));
    set_rate(event, sampling, holds_vcpus ? kGuestStackFrequency : kDefaultFrequency, diagnostics);
    shape_samples(event, sampling.shape, diagnostics);
    set_scope(event, sampling, targets);
    if (is_mediated) keep_counter_from_guests(event, diagnostics);
    // A probe has one event for each vCPU, so only the first can hold them.
    const EventRole role = role_of(event, sampling, holds_vcpus && plan.events.empty());
    if (role == EventRole::HoldsVcpus) note_limits_of_holds(event, diagnostics);
    plan.events.push_back({std::move(event), role, {}});
  }
  assign_cgroups(plan.events, chosen_targets.cgroups);
  if (sampling.host_off_cpu) {
    watch_context_switches(add_off_cpu_event(plan, perfdata::kHostOffCpuEvent,
                                             EventRole::HostOffCpu, sampling, targets),
                           chosen_targets, targets);
  }
  if (sampling.guest_off_cpu && looks_into_vms) {
    add_off_cpu_event(plan, perfdata::kGuestOffCpuEvent, EventRole::GuestOffCpu, sampling, targets);
  }
  for (PlannedEvent& event : plan.events) {
    if (plan.events.size() > 1) event.attr.sample_type |= PERF_SAMPLE_IDENTIFIER;
  }
  for (size_t i = 0; i < plan.events.size(); i += plan.events[i].group_size) {
    join_group(std::span(plan.events).subspan(i, plan.events[i].group_size), plan.delayed, targets);
  }
  plan.tracking_flags = tracking_flags(sampling, plan);
  // Switches are as many as samples, so they travel with those.
  plan.events.front().attr.set(perfdata::AttrFlag::ContextSwitch, sampling.switch_events);
  for (const EventRole role : {EventRole::Wakeup, EventRole::CpuSwitch, EventRole::Migration}) {
    if (const auto index = plan.event_with(role)) watch_all_threads(plan.events[*index], targets);
  }
  for (PlannedEvent& event : plan.events) {
    const auto filter = sampling.filters.find(event.name);
    if (filter != sampling.filters.end()) event.filter = filter->second;
  }
  plan_aux(plan, sampling, targets, folders, diagnostics);
  return plan;
}

perfdata::Attr idle_event_like(const perfdata::Attr& other) {
  constexpr uint64_t kTrailerFields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
                                      PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |
                                      PERF_SAMPLE_IDENTIFIER;
  using enum perfdata::AttrFlag;
  perfdata::Attr attr{.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY};
  attr.sample_type = other.sample_type & kTrailerFields;
  attr.read_format = other.read_format & ~uint64_t{PERF_FORMAT_GROUP};
  attr.clock_id = other.clock_id;
  attr.set(UseClockId, other.has(UseClockId));
  for (const auto flag : {Disabled, SampleIdAll, ExcludeKernel, ExcludeHypervisor}) attr.set(flag);
  return attr;
}

}  // namespace kvmprof::events
