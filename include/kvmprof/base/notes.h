#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace kvmprof::inline base {

// Tells the user of something that was lost, skipped or assumed while the command goes on.
// Each distinct note is passed on once. Any thread may add one.
class Notes {
 public:
  using Sink = std::function<void(std::string_view)>;

  explicit Notes(Sink sink) : sink_(std::move(sink)) {}

  template <typename... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    add_text(fmt::format(format, std::forward<Args>(args)...));
  }

  // Returns the sink that was in place.
  Sink redirect(Sink sink);

 private:
  void add_text(std::string text);

  std::mutex mutex_;
  Sink sink_;
  std::set<std::string> seen_;
};

}  // namespace kvmprof::inline base
