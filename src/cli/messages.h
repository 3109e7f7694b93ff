#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace kvmprof::cli {

// Standard error: whole lines, and below them a line of progress that gives way to each.
// Any thread may print.
class Messages {
 public:
  void print(std::string_view message);
  // It may take a second line for its remedy.
  void print_usage_error(std::string_view message);
  // For a terminal. 100 erases the line.
  void show_progress(unsigned percent);
  // Erases the line for good.
  void end_progress();

  // Keeps lines back while something else has the terminal, and prints them afterwards.
  void hold();
  void release();

 private:
  void replace_progress(std::string_view text);

  std::mutex mutex_;
  size_t progress_width_ = 0;
  bool progress_ended_ = false;
  std::optional<std::string> held_;
};

}  // namespace kvmprof::cli
