#pragma once

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <optional>
#include <vector>

namespace kvmprof::kvm {

// A bit for each signal, as ptrace and /proc have them.
constexpr uint64_t signal_bit(int number) { return uint64_t{1} << (number - 1); }

// One thread under ptrace. Only the thread that seized it may use this object, and must trace no
// other and have no children. When that tracer ends, the kernel lets the tracee go.
class TracedThread {
 public:
  struct Stop {
    enum class Kind : uint8_t {
      Signal,     // the thread is about to take `signal`
      Trap,       // interrupt() was called, or a group stop has ended
      GroupStop,  // job control has stopped its process
      Exec,
      Gone,
    };

    Kind kind = Kind::Gone;
    int signal = 0;
  };

  // Does not stop the thread. Gives nothing, with errno set, when the kernel refuses.
  static std::optional<TracedThread> seize(int tid) {
    if (ptrace(PTRACE_SEIZE, tid, 0L, long{PTRACE_O_TRACEEXEC}) != 0) return std::nullopt;
    return TracedThread(tid);
  }

  int tid() const { return tid_; }
  void interrupt() const { ptrace(PTRACE_INTERRUPT, tid_, 0L, 0L); }

  // Gives nothing when the caller got a signal first.
  std::optional<Stop> wait() {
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

  // The rest is for a stopped thread. One that was killed meanwhile ignores it and gives zeros.
  siginfo_t signal_info() const {
    siginfo_t info{};
    ptrace(PTRACE_GETSIGINFO, tid_, 0L, &info);
    return info;
  }

  std::vector<siginfo_t> pending_signals() const {
    std::vector<siginfo_t> signals(kMostPendingSignals);
    const __ptrace_peeksiginfo_args range{.off = 0, .flags = 0, .nr = kMostPendingSignals};
    const long count = ptrace(PTRACE_PEEKSIGINFO, tid_, &range, signals.data());
    signals.resize(static_cast<size_t>(std::max(count, 0L)));
    return signals;
  }

  uint64_t signal_mask() const {
    uint64_t mask = 0;
    ptrace(PTRACE_GETSIGMASK, tid_, sizeof mask, &mask);
    return mask;
  }

  void set_signal_mask(uint64_t mask) const { ptrace(PTRACE_SETSIGMASK, tid_, sizeof mask, &mask); }

  void resume(int signal = 0) const { ptrace(PTRACE_CONT, tid_, 0L, long{signal}); }

  // Lets the thread do what it would have done untraced.
  void pass(Stop stop) const {
    if (stop.kind == Stop::Kind::GroupStop) {
      ptrace(PTRACE_LISTEN, tid_, 0L, 0L);
    } else {
      resume(stop.signal);
    }
  }

  void detach(int signal = 0) const { ptrace(PTRACE_DETACH, tid_, 0L, long{signal}); }

 private:
  static constexpr int kMostPendingSignals = 64;
  static constexpr int kOwnTracee = __WALL | __WNOTHREAD;

  explicit TracedThread(int tid) : tid_(tid) {}

  int tid_;
};

}  // namespace kvmprof::kvm
