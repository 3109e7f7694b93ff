#include "ptrace/traced_thread.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>

namespace kvmprof::kvm {
namespace {

constexpr int kMostPendingSignals = 64;
constexpr int kOwnTracee = __WALL | __WNOTHREAD;

}  // namespace

std::optional<TracedThread> TracedThread::seize(int tid) {
  if (ptrace(PTRACE_SEIZE, tid, 0L, long{PTRACE_O_TRACEEXEC}) != 0) return std::nullopt;
  return TracedThread(tid);
}

void TracedThread::interrupt() const { ptrace(PTRACE_INTERRUPT, tid_, 0L, 0L); }

std::optional<TracedThread::Stop> TracedThread::wait() {
  // Collecting a stop makes the kernel forget its signal, which would be lost if we died then.
  siginfo_t info{};
  if (waitid(P_ALL, 0, &info, WEXITED | WSTOPPED | WNOWAIT | kOwnTracee) != 0) {
    return errno == EINTR ? std::nullopt : std::optional(Stop{});
  }
  if (info.si_code != CLD_TRAPPED) {
    waitid(P_ALL, 0, &info, WEXITED | WNOHANG | kOwnTracee);
    return Stop{};
  }
  const int signal = info.si_status & 0xff;
  switch (info.si_status >> 8) {
    case PTRACE_EVENT_STOP:
      return Stop{.kind = signal == SIGTRAP ? Stop::Kind::Trap : Stop::Kind::GroupStop};
    case PTRACE_EVENT_EXEC:
      // The thread now has its process's id, and takes no request until this stop is collected.
      tid_ = info.si_pid;
      waitid(P_ALL, 0, &info, WSTOPPED | WNOHANG | kOwnTracee);
      return Stop{.kind = Stop::Kind::Exec};
    default:
      return Stop{.kind = Stop::Kind::Signal, .signal = signal};
  }
}

siginfo_t TracedThread::signal_info() const {
  siginfo_t info{};
  ptrace(PTRACE_GETSIGINFO, tid_, 0L, &info);
  return info;
}

std::vector<siginfo_t> TracedThread::pending_signals() const {
  std::vector<siginfo_t> signals(kMostPendingSignals);
  const __ptrace_peeksiginfo_args range{.off = 0, .flags = 0, .nr = kMostPendingSignals};
  const long count = ptrace(PTRACE_PEEKSIGINFO, tid_, &range, signals.data());
  signals.resize(static_cast<size_t>(std::max(count, 0L)));
  return signals;
}

uint64_t TracedThread::signal_mask() const {
  uint64_t mask = 0;
  ptrace(PTRACE_GETSIGMASK, tid_, sizeof mask, &mask);
  return mask;
}

void TracedThread::set_signal_mask(uint64_t mask) const {
  ptrace(PTRACE_SETSIGMASK, tid_, sizeof mask, &mask);
}

void TracedThread::resume(int signal) const { ptrace(PTRACE_CONT, tid_, 0L, long{signal}); }

void TracedThread::pass(Stop stop) const {
  if (stop.kind == Stop::Kind::GroupStop) {
    ptrace(PTRACE_LISTEN, tid_, 0L, 0L);
  } else {
    resume(stop.signal);
  }
}

void TracedThread::detach(int signal) const { ptrace(PTRACE_DETACH, tid_, 0L, long{signal}); }

}  // namespace kvmprof::kvm
