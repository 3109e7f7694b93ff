#include <linux/perf_event.h>
#include <sched.h>

#include "kvmprof/base/error.h"
#include "kvmprof/counting/counting_counters.h"
#include "kvmprof/events/open/event_fallbacks.h"
#include "kvmprof/events/open/perf_event_open.h"
#include "kvmprof/events/syntax/event_syntax.h"

#include "count_plan.h"

namespace kvmprof::counting {
namespace {

// The name tells of the fallback. A note would stand among the fields of -x.
bool confine_to_user_space(PlannedCounter& counter, analysis::CountRow& row) {
  using enum perfdata::AttrFlag;
  if (counter.event.chose_privilege || counter.event.attr.has(ExcludeKernel)) return false;
  if (!row.attr.has(ExcludeKernel)) events::add_modifier_to_name(row.name, 'u');
  for (perfdata::Attr* attr : {&counter.event.attr, &row.attr}) {
    attr->set(ExcludeKernel);
    attr->set(ExcludeHypervisor);
  }
  return true;
}

// Gives no descriptor, with errno set, for an event that this machine does not have.
UniqueFd try_counter(PlannedCounter& counter, analysis::CountRow& row, events::EventTarget target,
                     int leader) {
  const std::string name_as_given = row.name;
  counter.event.attr.set(perfdata::AttrFlag::Disabled, leader < 0);
  while (true) {
    UniqueFd fd = events::open_perf_event(counter.event.attr, target, leader);
    const int code = errno;
    if (fd || events::is_unsupported(code) || code == EINVAL) return fd;
    if (events::is_denied(code) && confine_to_user_space(counter, row)) continue;
    const bool whole_cpu = target.cpu >= 0;
    fail("cannot count {}{}: {}", name_as_given, whole_cpu ? " on whole CPUs" : "",
         events::explain_refusal(code, counter.event.attr, whole_cpu));
  }
}

// Our own thread or CPU stands in for the targets.
bool try_group(CounterGroup& group, CountPlan& plan, const CountSettings& settings,
               Diagnostics& diagnostics) {
  events::EventTarget target;
  if (plan.on_whole_cpus)
    target = {.tid = -1, .cpu = group.cpus.empty() ? sched_getcpu() : group.cpus.front()};
  std::vector<UniqueFd> opened;
  for (PlannedCounter& counter : group.members) {
    analysis::CountRow& row = plan.rows[counter.row];
    UniqueFd fd = try_counter(counter, row, target, opened.empty() ? -1 : opened.front().get());
    if (fd) {
      opened.push_back(std::move(fd));
      continue;
    }
    if (settings.explains_unsupported)
      diagnostics.count(kEventNotSupported, row.name, errno_text(errno));
    row.is_supported = false;
  }
  if (opened.size() < group.members.size()) {
    for (const PlannedCounter& counter : group.members) plan.rows[counter.row].sources = 1;
    return false;
  }
  if (group.members.size() == 1 && group.members.front().event.attr.type == PERF_TYPE_TRACEPOINT)
    plan.tracepoint_users.push_back(std::move(opened.front()));
  return true;
}

}  // namespace

void fit_counts_to_machine(CountPlan& plan, const CountSettings& settings,
                           Diagnostics& diagnostics) {
  for (CounterGroup& group : std::exchange(plan.groups, {})) {
    if (try_group(group, plan, settings, diagnostics)) plan.groups.push_back(std::move(group));
  }
}

}  // namespace kvmprof::counting
