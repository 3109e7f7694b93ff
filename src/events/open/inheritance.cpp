#include "kvmprof/events/open/inheritance.h"

namespace kvmprof::events {

Inheritance::Inheritance() {
  pthread_sigmask(SIG_SETMASK, nullptr, &blocked_);
  for (const int number : {SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGCHLD, SIGXFSZ})
    sigaction(number, nullptr, &actions_[number]);
  getrlimit(RLIMIT_NOFILE, &open_files_);
}

void Inheritance::restore() const {
  for (const auto& [number, action] : actions_) sigaction(number, &action, nullptr);
  pthread_sigmask(SIG_SETMASK, &blocked_, nullptr);
  setrlimit(RLIMIT_NOFILE, &open_files_);
}

}  // namespace kvmprof::events
