#include "kvmprof/probe/client/probe_isolation.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::probe {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kTimeToDie{2000};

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

std::optional<int> wait_for_status(int pid, milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  int status = 0;
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() >= deadline) return std::nullopt;
    std::this_thread::sleep_for(milliseconds(1));
  }
  return status;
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

bool reap_isolated(int pid, milliseconds patience) {
  if (const std::optional<int> status = wait_for_status(pid, patience)) return *status == 0;
  kill(pid, SIGKILL);
  wait_for_status(pid, kTimeToDie);
  return false;
}

void raise_thread_priority(Urgency urgency) {
  const sched_param real_time{.sched_priority = static_cast<int>(urgency)};
  if (sched_setscheduler(0, SCHED_FIFO, &real_time) != 0) {
    setpriority(PRIO_PROCESS, 0, PRIO_MIN);
  }
}

DeadMansSwitch::DeadMansSwitch() {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  if (timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0) fail_errno("cannot create a timer");
}

DeadMansSwitch::~DeadMansSwitch() { timer_delete(timer_); }

void DeadMansSwitch::grant(std::chrono::seconds time) {
  const itimerspec once{.it_interval = {}, .it_value = {.tv_sec = time.count(), .tv_nsec = 0}};
  timer_settime(timer_, 0, &once, nullptr);
}

}  // namespace kvmprof::probe
