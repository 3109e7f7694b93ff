#include "kvmprof/events/open/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

#include "kvmprof/base/error.h"

namespace kvmprof::events {
namespace {

bool is_ignored(int number) {
  struct sigaction action{};
  return sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

Signals::Signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Were it ignored, the kernel would discard the command's exit status.
  std::signal(SIGCHLD, SIG_DFL);

  sigset_t wanted;
  sigemptyset(&wanted);
  for (const int number : {SIGINT, SIGTERM, SIGCHLD}) sigaddset(&wanted, number);
  // A blocked signal is queued even when it is ignored, which would defeat nohup.
  if (!is_ignored(SIGHUP)) sigaddset(&wanted, SIGHUP);
  sigprocmask(SIG_BLOCK, &wanted, nullptr);
  fd_ = UniqueFd(signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!fd_) fail_errno("cannot watch for signals");
}

bool Signals::take_stop_request() const {
  bool stop = false;
  signalfd_siginfo arrived{};
  while (read(fd_.get(), &arrived, sizeof arrived) > 0) stop |= arrived.ssi_signo != SIGCHLD;
  return stop;
}

}  // namespace kvmprof::events
