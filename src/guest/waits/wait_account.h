#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "waits/task_status.h"

namespace kvmprof::guest {

// The time for which one task was off its CPU, and that no sample has told of yet.
//
// A look alone would misjudge a task that sleeps briefly, since it changes who runs on a busy host.
// So the guest's scheduler says how long a task waited, and the looks say only where.
class WaitAccount {
 public:
  enum class Kind : uint8_t { Asleep, Runnable };
  static Kind kind_of(char state) { return state == 'R' ? Kind::Runnable : Kind::Asleep; }

  // For a `period` in which the task stayed in a wait that a sample tells of.
  void stay(char state, uint64_t period) {
    if (state == 'R') told_delay_ += period;
    grow_older(period);
  }

  // For any other.
  void add(const TaskStatus& before, const TaskStatus& after, uint64_t period) {
    const auto less = [](uint64_t from, uint64_t part) { return from - std::min(from, part); };
    const bool has_switched = after.activity.switches() != before.activity.switches();
    const bool has_only_run =
        before.activity.is_on_cpu && after.activity.is_on_cpu && !has_switched;
    const uint64_t off = has_only_run ? 0 : less(period, less(after.runtime, before.runtime));
    const bool has_slept = after.activity.sleeps != before.activity.sleeps ||
                           (before.state != 'R' && !before.activity.is_on_cpu);
    uint64_t runnable = !has_slept || (after.state == 'R' && !after.activity.is_on_cpu) ? off : 0;
    if (has_slept && after.run_delay) {
      const uint64_t delay = less(*after.run_delay, before.run_delay.value_or(0));
      runnable = std::min(off, less(delay, told_delay_));
    }
    // The kernel adds a wait for a CPU to its sum only when that is over.
    const bool still_waits = !has_switched && !after.activity.is_on_cpu;
    told_delay_ = still_waits ? told_delay_ + runnable : 0;
    balance(Kind::Runnable).time += runnable;
    balance(Kind::Asleep).time += off - runnable;
    grow_older(period);
  }

  uint64_t take(Kind kind) { return std::exchange(balance(kind), {}).time; }
  // Whether there is time of this kind for which no look has found a place in `patience`.
  bool is_overdue(Kind kind, uint64_t patience) {
    constexpr uint64_t kWorthASampleNs = 1'000'000;
    return balance(kind).time >= kWorthASampleNs && balance(kind).age >= patience;
  }

 private:
  struct Balance {
    uint64_t time = 0;
    uint64_t age = 0;
  };

  Balance& balance(Kind kind) { return balances_[static_cast<size_t>(kind)]; }
  void grow_older(uint64_t period) {
    for (Balance& each : balances_) each.age += each.time > 0 ? period : 0;
  }

  std::array<Balance, 2> balances_;
  uint64_t told_delay_ = 0;
};

}  // namespace kvmprof::guest
