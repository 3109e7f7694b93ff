// Finds out by trying what this kernel, this CPU and this user can do.
#pragma once

#include <string>
#include <vector>

#include "kvmprof/events/open/event_plan.h"

namespace kvmprof::events {

// Changes the plan, with a note where it matters, until each event opens; or fails and says why.
// Keep the returned events until the real ones are open: closing the last user of a tracepoint
// waits for an RCU grace period.
[[nodiscard]] std::vector<UniqueFd> fit_plan_to_machine(EventPlan& plan, const Targets& targets,
                                                        Diagnostics& diagnostics);

// What ENOENT means for an event in a cgroup.
inline constexpr std::string_view kCgroupLacksController =
    "it has no perf_event controller yet; enable any controller in the root's "
    "cgroup.subtree_control";

// The cause and the remedy for an errno of perf_event_open.
std::string explain_refusal(int code, const perfdata::Attr& attr, bool whole_cpu);

}  // namespace kvmprof::events
