#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

#include "metrics/own_metrics.h"
#include "metrics/vm_metrics.h"

namespace kvmprof::serve {

struct MetricsOrder {
  std::optional<OwnFigures> own;
  std::vector<ScrapedVm> vms;
  std::vector<int> running;  // the sorted pids of all VMs; what is kept of others can go
};

// Fills orders one by one, on a thread of its own: a host's VMs are thousands of files in /proc and
// debugfs, and a VMM that is short of memory can block the reader of one.
class MetricsLane {
 public:
  // Gives the text once it is there, and throws Error if it could not be made. An order is dropped
  // with the last copy of its receipt.
  using Receipt = std::function<std::optional<std::string>()>;

  explicit MetricsLane(const kvm::VmFolders& folders = {});
  ~MetricsLane();

  Receipt add(MetricsOrder order);

 private:
  using MetricsJob = std::packaged_task<std::string()>;

  void run();
  std::string fill(const MetricsOrder& order);

  // Only the lane's thread uses these two.
  OwnMetrics own_;
  VmMetrics vms_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::weak_ptr<MetricsJob>> waiting_;
  bool is_ending_ = false;
  std::jthread thread_;  // last, so that it ends first
};

}  // namespace kvmprof::serve
