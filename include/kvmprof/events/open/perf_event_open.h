#pragma once

#include "kvmprof/base/os/file.h"
#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::events {

// What an event watches. The default is the calling thread, wherever it runs.
struct EventTarget {
  int tid = 0;         // -1: every thread on `cpu`
  int cpu = -1;        // -1: every CPU
  int cgroup_fd = -1;  // takes the place of `tid`
};

// The system call. Gives no descriptor, with errno set, when the kernel refuses.
UniqueFd open_perf_event(const perfdata::Attr& attr, EventTarget target = {}, int leader_fd = -1);

}  // namespace kvmprof::events
