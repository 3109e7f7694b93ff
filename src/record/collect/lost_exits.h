#pragma once

#include <chrono>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "collect/record_observer.h"

namespace kvmprof::record {

// Finds the threads that started during the recording, and whose EXIT record was lost. In a run
// without end, each would stay in every table for good, with its maps and the files behind them.
class LostExits final : public RecordObserver {
 public:
  static constexpr std::chrono::seconds kInterval{10};

  void on_task(const perfdata::TaskRecord& task) override;
  bool on_sample(size_t /*event*/, const perfdata::Sample& /*sample*/) override { return true; }

  // The exits of those that were gone at the last look already, so that no record is on its way.
  // May be called at any rate: most calls do nothing.
  std::vector<perfdata::TaskRecord> take(std::chrono::steady_clock::time_point now);

 private:
  struct StartedThread {
    int32_t pid = 0;
    bool is_gone = false;
  };

  absl::flat_hash_map<int32_t, StartedThread> threads_;  // by tid
  std::chrono::steady_clock::time_point next_look_;
};

}  // namespace kvmprof::record
