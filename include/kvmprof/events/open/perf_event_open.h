#pragma once

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "kvmprof/base/os/file.h"
#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::events {

// What an event watches. The default is the calling thread, wherever it runs.
struct EventTarget {
  int tid = 0;         // -1: every thread on `cpu`
  int cpu = -1;        // -1: every CPU
  int cgroup_fd = -1;  // takes the place of `tid`
};

// Two kinds of errno from the system call.
inline bool is_denied(int code) { return code == EACCES || code == EPERM; }

inline bool is_unsupported(int code) {
  return code == ENOENT || code == ENODEV || code == ENXIO || code == EOPNOTSUPP;
}

// The system call. Gives no descriptor, with errno set, when the kernel refuses.
inline UniqueFd open_perf_event(const perfdata::Attr& attr, EventTarget target = {},
                                int leader_fd = -1) {
  // A kernel that refuses the attr's size writes its own into it.
  perfdata::Attr copy = attr;
  const bool in_cgroup = target.cgroup_fd >= 0;
  const unsigned long flags = PERF_FLAG_FD_CLOEXEC | (in_cgroup ? PERF_FLAG_PID_CGROUP : 0);
  const int watched = in_cgroup ? target.cgroup_fd : target.tid;
  return UniqueFd(
      static_cast<int>(syscall(SYS_perf_event_open, &copy, watched, target.cpu, leader_fd, flags)));
}

}  // namespace kvmprof::events
