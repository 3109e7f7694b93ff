#pragma once

#include "kvmprof/analysis/exits/steal_account.h"

namespace kvmprof::analysis {

// Gives the quota those parts of `waits` in which its cgroup was most likely throttled, for `time`
// in all and in so many `periods`. Returns how much of that time found no wait.
//
// A cgroup is throttled on each CPU by itself, at most once in a period, and then none of its
// threads runs there until the period ends. So such a wait is unbroken and begins with the
// throttling. It is the one in which the CPU idles longest, or else the longest.
uint64_t charge_to_quota(const perfdata::VmCounters::Quota& quota, uint64_t time, uint64_t periods,
                         std::vector<VcpuWait>& waits);

// Of waits that are in order of tid and time: whether the second goes on from the first.
inline bool continues(const VcpuWait& first, const VcpuWait& second) {
  return first.tid == second.tid && first.until == second.from;
}

}  // namespace kvmprof::analysis
