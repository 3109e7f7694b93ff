#pragma once

#include <mutex>
#include <thread>

namespace kvmprof::inline base {

// For a mutex that is held for less time than it takes to go to sleep and wake up.
inline void lock_eagerly(std::unique_lock<std::mutex>& lock) {
  constexpr int kTries = 64;
  for (int tries = 0; tries < kTries; ++tries) {
    if (lock.try_lock()) return;
    std::this_thread::yield();
  }
  lock.lock();
}

}  // namespace kvmprof::inline base
