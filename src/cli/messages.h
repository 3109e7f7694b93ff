#pragma once

#include <mutex>
#include <string_view>

namespace kvmprof {

// Standard error: whole lines, and below them a line of progress that gives way to each.
// Any thread may print.
class Messages {
 public:
  void print(std::string_view message);
  // An error may take a second line for its remedy.
  void print_error(std::string_view message);
  // For a terminal. 100 erases the line.
  void show_progress(unsigned percent);

 private:
  void replace_progress(std::string_view text);

  std::mutex mutex_;
  size_t progress_width_ = 0;
};

}  // namespace kvmprof
