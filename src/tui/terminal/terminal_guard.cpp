#include "terminal/terminal_guard.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>

namespace kvmprof::tui {
namespace {

constexpr size_t kSignalStackSize = size_t{64} << 10;
constexpr std::array kFatalSignals = {SIGHUP,  SIGINT,  SIGQUIT, SIGILL,  SIGTRAP,
                                      SIGABRT, SIGBUS,  SIGFPE,  SIGSEGV, SIGPIPE,
                                      SIGALRM, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};

// A signal handler takes no argument, so it has to find the guard here.
std::atomic<const TerminalGuard*>& active_guard() {
  static constinit std::atomic<const TerminalGuard*> guard = nullptr;
  return guard;
}

// A terminal that takes no output would keep a handler that restores it waiting for ever. The
// signal that is being handled stays blocked, since a hang-up comes twice.
void die_soon_of(int number) {
  constexpr unsigned kSecondsToRestore = 2;
  std::signal(number, SIG_DFL);
  std::signal(SIGALRM, SIG_DFL);
  sigset_t only_alarm;
  sigemptyset(&only_alarm);
  sigaddset(&only_alarm, SIGALRM);
  pthread_sigmask(SIG_UNBLOCK, &only_alarm, nullptr);
  alarm(kSecondsToRestore);
}

}  // namespace

TerminalGuard::TerminalGuard(std::string leave)
    : leave_(std::move(leave)), signal_stack_(kSignalStackSize) {
  tcgetattr(STDOUT_FILENO, &modes_);
  hold_stderr();
  active_guard() = this;
  catch_fatal_signals();
}

TerminalGuard::~TerminalGuard() {
  for (const int number : caught_) std::signal(number, SIG_DFL);
  sigaltstack(&earlier_stack_, nullptr);
  active_guard() = nullptr;
  release_stderr();
}

void TerminalGuard::catch_fatal_signals() {
  const stack_t stack{.ss_sp = signal_stack_.data(), .ss_flags = 0, .ss_size = kSignalStackSize};
  sigaltstack(&stack, &earlier_stack_);
  struct sigaction action{};
  action.sa_handler = on_fatal_signal;
  action.sa_flags = SA_ONSTACK;
  sigfillset(&action.sa_mask);
  for (const int number : kFatalSignals) {
    struct sigaction earlier{};
    if (sigaction(number, nullptr, &earlier) != 0 || earlier.sa_handler != SIG_DFL) continue;
    sigaction(number, &action, nullptr);
    caught_.push_back(number);
  }
}

void TerminalGuard::on_fatal_signal(int number) {
  const int interrupted_errno = errno;
  die_soon_of(number);
  const TerminalGuard* const guard = active_guard().exchange(nullptr);
  // After Ctrl-Z the terminal is back already, and belongs to the shell.
  const pid_t foreground = tcgetpgrp(STDOUT_FILENO);
  if (guard != nullptr && (foreground < 0 || foreground == getpgrp())) {
    write_fully(STDOUT_FILENO, as_bytes(guard->leave_));
    tcsetattr(STDOUT_FILENO, TCSANOW, &guard->modes_);
  }
  if (guard != nullptr) guard->release_stderr();
  std::raise(number);
  errno = interrupted_errno;
}

void TerminalGuard::hold_stderr() {
  if (isatty(STDERR_FILENO) == 0) return;
  real_stderr_ = UniqueFd(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));
  if (real_stderr_) held_stderr_ = UniqueFd(memfd_create("stderr", MFD_CLOEXEC));
  if (held_stderr_) dup2(held_stderr_.get(), STDERR_FILENO);
}

void TerminalGuard::release_stderr() const {
  if (!held_stderr_) return;
  dup2(real_stderr_.get(), STDERR_FILENO);
  std::array<MutableBytes::value_type, 4096> buffer{};
  uint64_t offset = 0;
  while (const size_t size = read_fully_at(held_stderr_.get(), buffer, offset).value_or(0)) {
    write_fully(STDERR_FILENO, Bytes(buffer).first(size));
    offset += size;
  }
}

}  // namespace kvmprof::tui
