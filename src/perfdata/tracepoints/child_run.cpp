#include "tracepoints/child_run.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::perfdata {
namespace {

[[noreturn]] void run_trial(const std::function<void()>& job, int verdict) noexcept {
  // A crash here is an answer: it leaves no core, no message and the terminal as it is.
  prctl(PR_SET_DUMPABLE, 0);
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGABRT}) std::signal(number, SIG_DFL);
  if (verdict != STDERR_FILENO) close(STDERR_FILENO);
  const rlimit one_second{.rlim_cur = 1, .rlim_max = 1};
  setrlimit(RLIMIT_CPU, &one_second);
  job();
  write_fully(verdict, as_bytes("y"));
  _exit(0);
}

}  // namespace

// The answer comes through a pipe, since there is no exit status while SIGCHLD is ignored.
bool runs_safely_in_child(const std::function<void()>& job) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot make a pipe");
  const UniqueFd from_child(ends[0]);
  UniqueFd to_parent(ends[1]);
  const pid_t child = fork();
  if (child < 0) fail_errno("cannot start a process");
  if (child == 0) run_trial(job, to_parent.get());
  to_parent = {};
  std::array<std::byte, 1> verdict{};
  const bool survived = read_fully(from_child.get(), verdict) == 1;
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  return survived;
}

}  // namespace kvmprof::perfdata
