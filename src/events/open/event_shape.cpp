#include "kvmprof/events/open/event_shape.h"

#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/events_counters.h"
#include "kvmprof/events/x86/sampled_registers.h"

namespace kvmprof::events {
namespace {

void add_filter(ChosenEvent& event, const EventFilter& filter) {
  if (event.is_trace && filter.text) {
    event.filter += (event.filter.empty() ? "" : ",") + *filter.text;
    return;
  }
  if (event.attr.type != PERF_TYPE_TRACEPOINT) {
    fail_usage("{} is for the tracepoints of the -e before it, and {} is none",
               filter.text ? "--filter" : "--exclude-perf", printable(event.name));
  }
  // The kernel's "pid" is a thread's. This one writes the file, and so could feed on its own
  // events.
  const std::string text = filter.text.value_or(fmt::format("common_pid != {}", gettid()));
  event.filter = event.filter.empty() ? text : fmt::format("({}) && ({})", event.filter, text);
  event.leaves_us_out |= !filter.text;
}

void make_one_group(std::span<ChosenEvent> events) {
  for (ChosenEvent& event : events.subspan(1)) {
    if (!event.cpus.empty() && event.cpus != events.front().cpus) {
      fail_usage("--group: {} and {} are not on the same CPUs; write the group as -e '{{a,b}}'",
                 printable(events.front().name), printable(event.name));
    }
    event.leader = 0;
    event.group_size = 1;
    event.group_name.clear();
    event.attr.set(perfdata::AttrFlag::Pinned, false);
  }
  events.front().group_size = events.size();
}

void set_branches(ChosenEvent& event, uint64_t branches) {
  if (branches == 0) return;
  if (event.attr.samples(PERF_SAMPLE_BRANCH_STACK)) {
    fail_usage("{}: the CPU keeps either calls for lbr stacks or branches for -b and -j; give one",
               printable(event.name));
  }
  if ((branches & ~uint64_t{PERF_SAMPLE_BRANCH_PLM_ALL}) == 0) branches |= PERF_SAMPLE_BRANCH_ANY;
  event.attr.sample_type |= PERF_SAMPLE_BRANCH_STACK;
  event.attr.branch_sample_type = branches;
}

void set_registers(ChosenEvent& event, const EventShape& shape, Diagnostics& diagnostics) {
  perfdata::Attr& attr = event.attr;
  attr.sample_regs_intr = shape.interrupt_registers;
  if (shape.interrupt_registers != 0) attr.sample_type |= PERF_SAMPLE_REGS_INTR;
  if (shape.user_registers == 0) return;
  attr.sample_type |= PERF_SAMPLE_REGS_USER;
  attr.sample_regs_user = shape.user_registers;
  if (!attr.samples(PERF_SAMPLE_STACK_USER)) return;
  attr.sample_regs_user |= kPlaceRegisters;
  if (attr.sample_regs_user != kUnwindRegisters) diagnostics.count(kFewUnwindRegisters);
}

}  // namespace

void narrow_events(std::span<ChosenEvent> events, const EventShape& shape) {
  if (shape.only_user && shape.only_kernel)
    fail_usage("--all-user and --all-kernel leave nothing together; give one");
  for (ChosenEvent& event : events) {
    for (const EventFilter& filter : shape.filters) {
      if (filter.list == event.list) add_filter(event, filter);
    }
    if (!shape.only_user && !shape.only_kernel) continue;
    event.attr.set(perfdata::AttrFlag::ExcludeKernel, shape.only_user);
    event.attr.set(perfdata::AttrFlag::ExcludeUser, shape.only_kernel);
    event.chose_privilege = true;
  }
  if (shape.one_group && !events.empty()) make_one_group(events);
}

void shape_samples(ChosenEvent& event, const EventShape& shape, Diagnostics& diagnostics) {
  perfdata::Attr& attr = event.attr;
  attr.sample_type |= shape.fields;
  set_branches(event, event.terms.branches.value_or(shape.branches));
  set_registers(event, shape, diagnostics);
  if (!shape.takes_samples && !event.terms.period && !event.terms.frequency)
    attr.period_or_frequency = 0;
  attr.set(perfdata::AttrFlag::InheritStat, shape.counts_of_threads);
  if (shape.unbuffered) attr.wakeup = 1;
}

void set_filter(int fd, const ChosenEvent& event) {
  if (event.filter.empty() || ioctl(fd, PERF_EVENT_IOC_SET_FILTER, event.filter.c_str()) == 0)
    return;
  if (errno != EINVAL || event.attr.type != PERF_TYPE_TRACEPOINT)
    fail_errno("cannot filter {} by '{}'", printable(event.name), printable(event.filter));
  fail(
      "cannot filter {} by '{}': the kernel finds that invalid; compare the fields of the "
      "tracepoint's file `format` with numbers or quoted text",
      printable(event.name), printable(event.filter));
}

}  // namespace kvmprof::events
