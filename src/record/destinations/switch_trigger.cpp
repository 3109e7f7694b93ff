#include "destinations/switch_trigger.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

#include "kvmprof/base/error.h"

namespace kvmprof::record {

SwitchTrigger::SwitchTrigger(const std::optional<SwitchSettings>& settings) {
  if (!settings) return;
  interval_ = settings->interval;
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  signal_ = UniqueFd(signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signal_) fail_errno("cannot watch for SIGUSR2");
}

void SwitchTrigger::start_clock() {
  if (interval_) deadline_ = Clock::now() + *interval_;
}

bool SwitchTrigger::take_request() {
  signalfd_siginfo arrived{};
  const bool signalled = signal_ && read(signal_.get(), &arrived, sizeof arrived) > 0;
  const Clock::time_point now = Clock::now();
  if (!interval_ || now < deadline_) return signalled;
  // Keeps to the beat, however late this is.
  deadline_ += *interval_ * (1 + ((now - deadline_) / *interval_));
  return true;
}

}  // namespace kvmprof::record
