#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

namespace kvmprof::cli {

// Standard error: whole lines, and below them a line of progress that gives way to each.
// Any thread may print.
class Messages {
 public:
  void print(std::string_view message);
  // Tells of something while the command goes on.
  template <typename... Args>
  void note(fmt::format_string<Args...> format, Args&&... args) {
    print_note(fmt::format(format, std::forward<Args>(args)...));
  }
  void drop_notes() { drops_notes_ = true; }
  // For a view that hides stderr: from the first call on, the latest notes are kept for it.
  std::vector<std::string> latest_notes();
  // The message may take a second line for its remedy.
  void print_usage_error(std::string_view message);
  // For a terminal, and only once the program has run for a second. 100 erases the line.
  void show_progress(unsigned percent);
  // Erases the line for good.
  void end_progress();

  // Keeps lines back while something else has the terminal, and prints them afterwards.
  void hold();
  void release();

 private:
  void print_note(std::string_view text);
  void replace_progress(std::string_view text);

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  size_t progress_width_ = 0;
  bool progress_ended_ = false;
  std::optional<std::string> held_;
  std::optional<std::vector<std::string>> latest_notes_;
  std::atomic<bool> drops_notes_ = false;
};

}  // namespace kvmprof::cli
