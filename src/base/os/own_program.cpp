#include "kvmprof/base/os/own_program.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "kvmprof/base/os/cpu_time.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {
namespace {

constexpr std::chrono::milliseconds kTimeToDie{2000};

// Leaves the child a zombie, whose clock can still be read.
bool wait_for_end(int pid, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  siginfo_t end{};
  while (waitid(P_PID, static_cast<id_t>(pid), &end, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         end.si_pid == 0) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace

int start_own_program(const std::vector<std::string>& words, std::span<const int> passed) {
  std::vector<const char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](const auto& word) { return word.c_str(); });
  sigset_t all;
  sigfillset(&all);
  if (const int pid = fork(); pid != 0) return pid;
  // Another thread may have held any lock, so only system calls are allowed from here on.
  sigprocmask(SIG_SETMASK, &all, nullptr);
  setsid();
  for (const int fd : passed) fcntl(fd, F_SETFD, 0);
  // Under this flag the child keeps the file capabilities that we have, and gains no others.
  prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L);
  // The link leads to this very program, even after its file was replaced or deleted.
  execv("/proc/self/exe", const_cast<char* const*>(arguments.data()));
  _exit(1);
}

bool gained_no_rights() { return prctl(PR_GET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L) == 1; }

void close_descriptors_but(std::span<const int> kept) {
  for (const int fd : list_numbered_entries("/proc/self/fd")) {
    if (std::ranges::find(kept, fd) == kept.end()) close(fd);
  }
  // A library that prints must not hit a descriptor of ours.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

ReapedChild reap_child(int pid, std::chrono::milliseconds patience) {
  const bool has_ended_itself = wait_for_end(pid, patience);
  if (!has_ended_itself) {
    kill(pid, SIGKILL);
    wait_for_end(pid, kTimeToDie);
  }
  const uint64_t cpu_time = process_cpu_time(pid);
  int status = 0;
  waitpid(pid, &status, WNOHANG);
  return {.ended_well = has_ended_itself && status == 0, .cpu_time = cpu_time};
}

}  // namespace kvmprof::inline base
