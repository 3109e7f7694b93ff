#pragma once

#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "kvmprof/events/rings/ring_set.h"

namespace kvmprof::events {

// Whole records, back to back. Every process record that a sample depends on is in the same batch
// or in an earlier one.
struct DrainedRecords {
  // A CPU's ring was full, or nearly, after the record that ends at `position` in `samples`.
  struct Overflow {
    int cpu = 0;
    size_t position = 0;
    uint64_t until = 0;  // when there was room again
  };

  ByteBuffer sideband;
  ByteBuffer samples;
  std::vector<Overflow> overflows;
};

// Empties the rings into memory on a thread that does nothing else, so that the recorder's /proc
// scans, ELF files, compression and writes cost no samples. The thread shares only the rings and
// one batch with take(), under a mutex that is held just for copying. When the batch has reached
// its bound the thread leaves the rings alone, and the kernel drops records and counts them.
class RingDrainer {
 public:
  RingDrainer(RingSet& rings, clockid_t clock);
  ~RingDrainer();

  // `prepare` runs first on the new thread. If none can start, take() alone empties the rings.
  void start_thread(const std::function<void()>& prepare);
  // Those that become readable when take() has work.
  void list_descriptors(const std::function<void(int)>& visit) const;
  // Replaces `batch` with all that the kernel has written by now. Rethrows what ended the thread.
  void take(DrainedRecords& batch);

 private:
  void run(std::unique_lock<std::mutex>& lock);
  void drain(bool with_samples);

  RingSet& rings_;
  clockid_t clock_;
  size_t bound_ = 0;  // bytes of either kind
  UniqueFd has_records_;
  UniqueFd must_stop_;
  std::mutex mutex_;
  DrainedRecords drained_;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace kvmprof::events
