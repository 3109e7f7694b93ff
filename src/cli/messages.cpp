#include "messages.h"

#include <unistd.h>

#include <utility>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::cli {

void Messages::print(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  const std::string line = fmt::format("kvmprof: {}\n", message);
  if (held_) {
    *held_ += line;
  } else {
    replace_progress(line);
  }
}

void Messages::print_note(std::string_view text) {
  constexpr size_t kMaxKept = 200;
  if (drops_notes_) return;
  print(printable(text));
  const std::scoped_lock lock(mutex_);
  if (!latest_notes_) return;
  if (latest_notes_->size() == kMaxKept) latest_notes_->erase(latest_notes_->begin());
  latest_notes_->push_back(printable(text));
}

std::vector<std::string> Messages::latest_notes() {
  const std::scoped_lock lock(mutex_);
  return latest_notes_ ? *latest_notes_ : latest_notes_.emplace();
}

void Messages::print_usage_error(std::string_view message) {
  std::vector<std::string> lines;
  while (!message.empty()) lines.push_back(printable(take_until(message, '\n')));
  print(join(lines, "\n  "));
}

void Messages::show_progress(unsigned percent) {
  if (std::chrono::steady_clock::now() - start_ < std::chrono::seconds(1)) return;
  // A job in the background would write over the shell's prompt.
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  const bool hidden = percent == 100 || (foreground > 0 && foreground != getpgrp());
  const std::string line = hidden ? "" : fmt::format("kvmprof: reading {:2}%", percent);
  const std::scoped_lock lock(mutex_);
  if (progress_ended_) return;
  replace_progress(line);
  progress_width_ = line.size();
}

void Messages::end_progress() {
  const std::scoped_lock lock(mutex_);
  progress_ended_ = true;
  replace_progress("");
}

void Messages::hold() {
  const std::scoped_lock lock(mutex_);
  held_.emplace();
}

void Messages::release() {
  const std::scoped_lock lock(mutex_);
  replace_progress(std::exchange(held_, std::nullopt).value_or(""));
}

// Erases with spaces, which every terminal knows.
void Messages::replace_progress(std::string_view text) {
  const size_t width = std::exchange(progress_width_, 0);
  const std::string erasure = width == 0 ? "" : fmt::format("\r{:{}}\r", "", width);
  write_fully(STDERR_FILENO, as_bytes(erasure + std::string(text)));
}

}  // namespace kvmprof::cli
