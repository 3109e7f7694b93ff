// How another thread gets at the last minutes of a live recording.
#pragma once

#include <chrono>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <optional>

#include "kvmprof/base/os/file.h"

namespace kvmprof::record {

// A whole recording, and the time that it covers. That is less than was ordered if the window was.
struct WrittenWindow {
  UniqueFd file;
  std::chrono::system_clock::time_point start;
  std::chrono::nanoseconds length{};
  bool lacked_room = false;  // for all of the time that was ordered
};

struct WindowOrder {
  std::chrono::seconds length{};
  UniqueFd file;
  std::promise<WrittenWindow> outcome;
};

// The recorder looks for orders a few times a second, and fills one at a time.
class WindowOrders {
 public:
  static constexpr size_t kMostWaiting = 4;

  // `file` is empty and can seek. The future throws Error if it cannot be written. Nothing when too
  // many orders wait.
  std::optional<std::future<WrittenWindow>> write_last(std::chrono::seconds length, UniqueFd file) {
    const std::scoped_lock lock(mutex_);
    if (orders_.size() == kMostWaiting) return std::nullopt;
    orders_.push_back({.length = length, .file = std::move(file)});
    return orders_.back().outcome.get_future();
  }

  std::optional<WindowOrder> take() {
    const std::scoped_lock lock(mutex_);
    if (orders_.empty()) return std::nullopt;
    WindowOrder order = std::move(orders_.front());
    orders_.pop_front();
    return order;
  }

 private:
  std::mutex mutex_;
  std::deque<WindowOrder> orders_;
};

// The window ends at whichever limit it meets first.
struct WindowSettings {
  std::chrono::seconds span{};
  uint64_t bytes = 0;
  std::shared_ptr<WindowOrders> orders = std::make_shared<WindowOrders>();
};

}  // namespace kvmprof::record
