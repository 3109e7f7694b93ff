#pragma once

#include <termios.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/text_buffer.h"

namespace kvmprof::tui {

// Pages of plain text. On a terminal each replaces the last, and 'q' quits; elsewhere they follow
// each other.
class LiveScreen {
 public:
  explicit LiveScreen(Output& out);
  LiveScreen(const LiveScreen&) = delete;
  LiveScreen& operator=(const LiveScreen&) = delete;
  ~LiveScreen();

  // On a terminal the notes stand above the page, since it would erase them.
  void show(std::string_view page, const std::vector<std::string>& notes);
  bool was_told_to_quit() const;

 private:
  Output& out_;
  std::optional<termios> earlier_keyboard_;
};

}  // namespace kvmprof::tui
