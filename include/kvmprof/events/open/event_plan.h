// From the options to the attrs that the kernel is asked for.
#pragma once

#include <vector>

#include "kvmprof/events/open/targets.h"
#include "kvmprof/events/settings.h"
#include "kvmprof/events/syntax/event_syntax.h"
#include "kvmprof/events/trace/aux_plan.h"

namespace kvmprof::events {

struct PlannedEvent : ChosenEvent {
  EventRole role = EventRole::Plain;
  UniqueFd cgroup;
  bool whole_cpus = false;  // whichever threads the others follow

  // False for an event that is only in the file. Those come last.
  bool is_opened() const { return role != EventRole::GuestOffCpu; }
  // The kernel is asked for `attr`, which differs where the recorder makes the samples.
  perfdata::Attr attr_in_file() const;
  bool opens_on(int cpu) const;
};

struct EventPlan {
  std::vector<PlannedEvent> events;
  // The flags that ask for the records which describe processes and the kernel's code.
  uint64_t tracking_flags = 0;
  bool delayed = false;    // whether sampling starts later than tracking
  bool may_pause = false;  // while tracking goes on
  std::optional<AuxPlan> aux;

  std::optional<size_t> event_with(EventRole role) const;
  size_t largest_stack_copy() const;  // by the kernel
  bool defers_stacks() const;
};

EventPlan plan_events(const SamplingSettings& sampling, const TargetSettings& chosen_targets,
                      const Targets& targets, Diagnostics& diagnostics,
                      const KernelFolders& folders = {});

// A disabled event that counts nothing and needs no privilege. Its records end like those of
// `other`, and are on the same clock.
perfdata::Attr idle_event_like(const perfdata::Attr& other);

}  // namespace kvmprof::events
