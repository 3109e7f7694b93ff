#include "kvmprof/probe/client/probe_isolation.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "kvmprof/base/os/file.h"

namespace kvmprof::probe {
namespace {

void isolate(int kept_fd) {
  setsid();
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  prctl(PR_SET_NAME, "vcpu-probe");
  for (const int fd : list_numbered_entries("/proc/self/fd")) {
    if (fd != kept_fd) close(fd);
  }
  // A library that prints must not hit a descriptor of ours.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) open("/dev/null", O_RDWR | O_CLOEXEC);
}

}  // namespace

int fork_isolated(int kept_fd, const std::function<void()>& work) {
  if (const int pid = fork(); pid != 0) return pid;
  // The stack above is the parent's, and must not unwind here.
  try {
    isolate(kept_fd);
    work();
  } catch (const std::exception&) {
    _exit(1);
  }
  _exit(0);
}

}  // namespace kvmprof::probe
