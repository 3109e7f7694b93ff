#include "kvmprof/events/open/perf_event_open.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace kvmprof::events {

UniqueFd open_perf_event(const perfdata::Attr& attr, EventTarget target, int leader_fd) {
  // A kernel that refuses the attr's size writes its own into it.
  perfdata::Attr copy = attr;
  const bool in_cgroup = target.cgroup_fd >= 0;
  const unsigned long flags = PERF_FLAG_FD_CLOEXEC | (in_cgroup ? PERF_FLAG_PID_CGROUP : 0);
  const int watched = in_cgroup ? target.cgroup_fd : target.tid;
  return UniqueFd(
      static_cast<int>(syscall(SYS_perf_event_open, &copy, watched, target.cpu, leader_fd, flags)));
}

}  // namespace kvmprof::events
