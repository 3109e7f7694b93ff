#include "kvmprof/events/open/event_fallbacks.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/events/events_counters.h"
#include "kvmprof/events/open/kernel_limits.h"
#include "kvmprof/events/open/perf_event_open.h"
#include "kvmprof/events/x86/sampled_registers.h"
#include "kvmprof/perfdata/read/counter_gains.h"

namespace kvmprof::events {
namespace {

bool is_too_new(const perfdata::Attr& attr) { return !open_perf_event(attr) && errno == EINVAL; }

bool is_too_new(const EventPlan& plan, uint64_t fields) {
  perfdata::Attr attr = idle_event_like({});
  for (const PlannedEvent& event : plan.events) attr.sample_type |= event.attr.sample_type & fields;
  return attr.samples(fields) && is_too_new(attr);
}

void fit_fields_to_the_kernel(EventPlan& plan) {
  if (is_too_new(plan, PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE))
    fail("--data-page-size and --code-page-size need Linux 5.11 or newer");
  if (!is_too_new(plan, PERF_SAMPLE_WEIGHT_STRUCT)) return;  // Linux 5.12
  for (PlannedEvent& event : plan.events) {
    if (event.attr.samples(PERF_SAMPLE_WEIGHT_STRUCT))
      event.attr.sample_type ^= PERF_SAMPLE_WEIGHT_STRUCT | PERF_SAMPLE_WEIGHT;
  }
}

void drop_what_the_kernel_lacks(EventPlan& plan) {
  fit_fields_to_the_kernel(plan);
  const perfdata::Attr plain = idle_event_like({});
  perfdata::Attr attr = plain;
  attr.read_format = PERF_FORMAT_LOST;  // Linux 6.0
  if (is_too_new(attr)) {
    for (PlannedEvent& event : plan.events) event.attr.read_format &= ~uint64_t{PERF_FORMAT_LOST};
  }

  attr = plain;
  attr.set(perfdata::AttrFlag::Ksymbol);  // Linux 5.1
  if (is_too_new(attr)) plan.tracking_flags &= ~(attr.flags ^ plain.flags);

  attr = plain;
  attr.flags |= plan.tracking_flags;
  if (attr.has(perfdata::AttrFlag::BuildId) && is_too_new(attr)) {
    fail("--buildid-mmap needs Linux 5.12 or newer; build ids are recorded without it too");
  }
}

// Without a test of their own, these would seem to be faults of the first event.
void check_container_records(const EventPlan& plan) {
  const perfdata::Attr asked{.flags = plan.tracking_flags};
  perfdata::Attr attr = idle_event_like({});
  attr.sample_type = PERF_SAMPLE_CGROUP;
  if (asked.has(perfdata::AttrFlag::Cgroup) && is_too_new(attr))
    fail("--all-cgroups needs Linux 5.7 or newer, with CONFIG_CGROUP_PERF");
  attr = idle_event_like({});
  attr.set(perfdata::AttrFlag::Namespaces);
  if (asked.has(perfdata::AttrFlag::Namespaces) && !open_perf_event(attr) && is_denied(errno))
    fail("--namespaces needs CAP_PERFMON; run as root");
}

// User halves go to the events that ask for them, and one that opens everywhere is enough.
void arrange_deferred_stacks(EventPlan& plan, Diagnostics& diagnostics) {
  if (!plan.defers_stacks()) return;
  perfdata::Attr deferring = idle_event_like({});
  deferring.set(perfdata::AttrFlag::DeferCallchain);  // Linux 6.19
  if (is_too_new(deferring)) {
    diagnostics.count(kStacksNotDeferred);
    for (PlannedEvent& event : plan.events)
      event.attr.set(perfdata::AttrFlag::DeferCallchain, false);
  }
  for (PlannedEvent& event : plan.events) {
    if (!event.attr.has(perfdata::AttrFlag::DeferCallchain)) continue;
    event.attr.set(perfdata::AttrFlag::DeferOutput);
    // An event of a whole CPU gets no user halves without a side-band flag. CommExec adds no
    // records.
    event.attr.set(perfdata::AttrFlag::CommExec);
    if (event.cpus.empty() && !event.cgroup && event.terms.inherit != false) return;
  }
}

void arrange_inherited_counts(EventPlan& plan, Diagnostics& diagnostics) {
  if (std::ranges::none_of(plan.events, perfdata::counts_by_thread, &PlannedEvent::attr)) return;
  perfdata::Attr reading = idle_event_like({});
  reading.sample_type |= PERF_SAMPLE_READ | PERF_SAMPLE_TID;
  reading.set(perfdata::AttrFlag::Inherit);  // together since Linux 6.12
  if (!is_too_new(reading)) return;
  diagnostics.count(kGroupReadNotInherited);
  for (PlannedEvent& event : plan.events) {
    if (event.attr.samples(PERF_SAMPLE_READ)) event.attr.set(perfdata::AttrFlag::Inherit, false);
  }
}

void fall_back_to_clock(ChosenEvent& event) {
  event.attr.type = PERF_TYPE_SOFTWARE;
  event.attr.config = PERF_COUNT_SW_CPU_CLOCK;
  event.cpus.clear();
  const size_t modifiers = event.name.rfind(':');
  event.name = "cpu-clock" + (modifiers == std::string::npos ? "" : event.name.substr(modifiers));
}

// Asks for less after the kernel answered `code`. False when there is nothing left to give up.
bool relax(ChosenEvent& event, int code, Diagnostics& remarks) {
  using enum perfdata::AttrFlag;
  perfdata::Attr& attr = event.attr;
  if (is_denied(code) && !event.chose_privilege && !attr.has(ExcludeKernel)) {
    attr.set(ExcludeKernel);
    attr.set(ExcludeHypervisor);
    add_modifier_to_name(event.name, 'u');
    remarks.count(kUserSpaceOnly, explain_paranoia(1));
    return true;
  }
  // New kernels take a stack as a request for kernel addresses, even with the kernel excluded.
  if (is_denied(code) && attr.has(ExcludeKernel) && attr.samples(PERF_SAMPLE_CALLCHAIN) &&
      !attr.has(ExcludeCallchainKernel)) {
    attr.set(ExcludeCallchainKernel);
    return true;
  }
  if (!is_denied(code) && event.most_precise && attr.precision() > 0) {
    attr.set_precision(attr.precision() - 1);
    return true;
  }
  if (code == EINVAL && (attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX) != 0) {
    attr.branch_sample_type &= ~uint64_t{PERF_SAMPLE_BRANCH_HW_INDEX};  // Linux 5.7
    return true;
  }
  const bool cycles = attr.type == PERF_TYPE_HARDWARE && attr.config == PERF_COUNT_HW_CPU_CYCLES;
  const bool asks_for_more = attr.precision() > 0 || attr.samples(PERF_SAMPLE_BRANCH_STACK);
  if (cycles && is_unsupported(code) && (code != EOPNOTSUPP || !asks_for_more)) {
    fall_back_to_clock(event);
    remarks.count(kNoCycles);
    return true;
  }
  return false;
}

// Empty when nothing speaks for the breakpoint as the cause.
std::string_view explain_breakpoint(int code, const perfdata::Attr& attr) {
  if (code == ENOSPC) return "the CPU has four debug registers, and all are in use";
  if (code == EPERM && static_cast<int64_t>(attr.config1) < 0)
    return "only root may set a breakpoint in the kernel";
  if (code != EINVAL && code != EOPNOTSUPP) return {};
  return "this CPU cannot watch that; it takes w or rw on 1, 2, 4 or 8 bytes at a multiple of that "
         "length, or x without a length, and a kernel address needs the kernel included";
}

// The same for what a sample is to hold.
std::string_view explain_contents(int code, const perfdata::Attr& attr) {
  if (code != EINVAL && code != EOPNOTSUPP) return {};
  if (attr.samples(PERF_SAMPLE_BRANCH_STACK)) {
    return "this machine records no such branches with it; -b, -j and lbr stacks need a hardware "
           "event and a CPU that keeps its last branches, which most VMs lack";
  }
  if ((attr.sample_regs_intr | attr.sample_regs_user) >> kFirstVectorRegister != 0)
    return "XMM registers need -I, a precise hardware event, and an Intel CPU since Ice Lake";
  return {};
}

// Our own thread stands in for the targets, which may vanish or belong to somebody else.
EventTarget test_target(const PlannedEvent& leader, const Targets& targets) {
  const auto cpu = std::ranges::find_if(targets.cpus, [&](int n) { return leader.opens_on(n); });
  if (cpu == targets.cpus.end()) fail("{} is not available on the chosen CPUs", leader.name);
  return {.tid = targets.kind == Targets::Kind::Cpus ? TargetThread::kEveryThread : 0, .cpu = *cpu};
}

}  // namespace

std::vector<UniqueFd> fit_plan_to_machine(EventPlan& plan, const Targets& targets,
                                          Diagnostics& diagnostics) {
  drop_what_the_kernel_lacks(plan);
  check_container_records(plan);
  arrange_deferred_stacks(plan, diagnostics);
  arrange_inherited_counts(plan, diagnostics);
  std::vector<UniqueFd> test_events;
  // A fallback is worth telling only if every event opens in the end.
  std::vector<Diagnostic> held;
  Diagnostics remarks([&](const Diagnostic& remark) { held.push_back(remark); });
  for (PlannedEvent& event : plan.events) {
    if (!event.is_opened()) continue;
    const EventTarget target = test_target(plan.events[event.leader], targets);
    const int leader = event.leader < test_events.size() ? test_events[event.leader].get() : -1;
    const std::string name_as_given = event.name;
    UniqueFd fd;
    while (!(fd = open_perf_event(event.attr, target, leader))) {
      const int code = errno;
      if (relax(event, code, remarks)) continue;
      const bool whole_cpu = targets.kind == Targets::Kind::Cpus;
      fail("cannot record {}{}: {}", name_as_given, whole_cpu ? " on whole CPUs" : "",
           explain_refusal(code, event.attr, whole_cpu));
    }
    test_events.push_back(std::move(fd));
  }
  // The real events need the debug registers, and a CPU has one trace.
  for (size_t i = 0; i < test_events.size(); ++i) {
    const PlannedEvent& event = plan.events[i];
    if (event.attr.type == PERF_TYPE_BREAKPOINT || event.is_trace) test_events[i] = {};
  }
  for (const Diagnostic& remark : held) diagnostics.take(remark);
  return test_events;
}

std::string explain_refusal(int code, const perfdata::Attr& attr, bool whole_cpu) {
  std::string_view cause = explain_contents(code, attr);
  if (cause.empty() && attr.type == PERF_TYPE_BREAKPOINT) cause = explain_breakpoint(code, attr);
  if (!cause.empty()) return std::string(cause);
  if (is_denied(code)) {
    if (attr.type == PERF_TYPE_TRACEPOINT) return explain_paranoia(-1);
    const bool sees_kernel =
        !attr.has(perfdata::AttrFlag::ExcludeKernel) || attr.samples(PERF_SAMPLE_PHYS_ADDR) ||
        (attr.branch_sample_type & (PERF_SAMPLE_BRANCH_KERNEL | PERF_SAMPLE_BRANCH_HV)) != 0;
    return explain_paranoia(whole_cpu ? 0 : sees_kernel ? 1 : 2);
  }
  if (code == EOPNOTSUPP && attr.precision() > 0) {
    return "this machine cannot sample it so precisely; use fewer p modifiers, or P";
  }
  if (is_unsupported(code)) return "this machine cannot sample it; see `kvmprof list`";
  switch (code) {
    case EMFILE:
      return explain_descriptor_limit();
    case EOVERFLOW:
      return fmt::format("kernel.perf_event_max_stack is {}; raise it, or ask for fewer frames",
                         perf_sysctl("max_stack").value_or(0));
    case EBUSY:
      return "another program has the counters to itself";
    case ENOSYS:
      return "this kernel or sandbox has no perf events";
    case EINVAL:
      return attr.has(perfdata::AttrFlag::UseClockId)
                 ? "the kernel finds it invalid; try -k monotonic, which suits every event"
                 : "the kernel finds it invalid; check its terms, modifiers and group";
    default:
      return errno_text(code);
  }
}

}  // namespace kvmprof::events
