#pragma once

#include <deque>
#include <functional>
#include <random>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/bytes.h"

namespace kvmprof::record {

// Turns what threads do, told in time order, into spans of waiting. No span counts twice, and a
// thread's spans add up to its time off the CPU.
class WaitLedger {
 public:
  // Shorter waits are pooled up to this length, which bounds a thread's spans a second.
  static constexpr uint64_t kShortestSpanNs = 10'000'000;

  // Gets a stack as it was given, the time at which the span ends, and its length.
  using Writer = std::function<void(Bytes stack, uint64_t end, uint64_t length)>;

  explicit WaitLedger(Writer write) : write_(std::move(write)) {}

  void switch_out(int32_t tid, uint64_t time, ByteBuffer stack);
  void switch_in(int32_t tid, uint64_t time);
  // The thread was seen asleep. That counts from `since`, unless it has switched since then.
  void find_asleep(int32_t tid, uint64_t since, ByteBuffer stack);
  // A fork or an exec: earlier stacks would be named from the wrong maps after this time.
  void begin_program(int32_t tid, uint64_t time);
  void exit(int32_t tid, uint64_t time);

  // Writes all waiting up to this time. Those that still wait go on from there.
  void cut(uint64_t time);
  // Switches may be missing between the two times, so no wait goes on beyond the first.
  void lose_sight(uint64_t since, uint64_t until);

 private:
  struct Thread {
    uint64_t last_switch = 0;
    uint64_t waits_since = 0;
    ByteBuffer stack;  // empty unless the thread is known to wait
    uint64_t pooled = 0;
    ByteBuffer pooled_stack;
  };

  void count_wait(Thread& thread, uint64_t time);
  void empty_pool(Thread& thread, uint64_t time);

  Writer write_;
  absl::flat_hash_map<int32_t, Thread> threads_;
  // A thread leaves the CPU for the last time after its exit record, and that is no wait.
  absl::flat_hash_set<int32_t> exited_;
  std::deque<int32_t> exit_order_;
  uint64_t blind_until_ = 0;
  std::mt19937_64 random_{std::random_device()()};
};

}  // namespace kvmprof::record
