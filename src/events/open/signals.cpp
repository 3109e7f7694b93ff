#include "kvmprof/events/open/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/stop_request.h"

namespace kvmprof::events {
namespace {

UniqueFd watch_for(const std::vector<int>& numbers) {
  // With SIGCHLD ignored, the kernel would discard the exit status of the command and of probes.
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t wanted;
  sigemptyset(&wanted);
  for (const int number : numbers) sigaddset(&wanted, number);
  pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  UniqueFd fd(signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!fd) fail_errno("cannot watch for signals");
  return fd;
}

}  // namespace

Signals::Signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const int relay = SIGRTMAX - 1;
  fd_ = watch_for({relay, SIGCHLD});
  catch_stop_requests(relay);
}

Signals::Signals(int stop_signal) : fd_(watch_for({stop_signal})) {}

bool Signals::take_stop_request() const {
  bool stop = false;
  signalfd_siginfo arrived{};
  while (read(fd_.get(), &arrived, sizeof arrived) > 0) stop |= arrived.ssi_signo != SIGCHLD;
  return stop;
}

std::jthread start_thread_without_signals(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t former;
  sigfillset(&all);
  // A fault whose signal is blocked kills at once, without the handler that restores the terminal.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &former);
  std::jthread thread;
  try {
    thread = std::jthread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    errno = error.code().value();
  }
  pthread_sigmask(SIG_SETMASK, &former, nullptr);
  return thread;
}

}  // namespace kvmprof::events
