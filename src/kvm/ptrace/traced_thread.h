#pragma once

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
  static std::optional<TracedThread> seize(int tid);

  int tid() const { return tid_; }
  void interrupt() const;
  // Gives nothing when the caller got a signal first.
  std::optional<Stop> wait();

  // The rest is for a stopped thread. One that was killed meanwhile ignores it and gives zeros.
  siginfo_t signal_info() const;
  std::vector<siginfo_t> pending_signals() const;
  uint64_t signal_mask() const;
  void set_signal_mask(uint64_t mask) const;

  void resume(int signal = 0) const;
  // Lets the thread do what it would have done untraced.
  void pass(Stop stop) const;
  void detach(int signal = 0) const;

 private:
  explicit TracedThread(int tid) : tid_(tid) {}

  int tid_;
};

}  // namespace kvmprof::kvm
