#pragma once

#include <termios.h>

#include <optional>
#include <string>
#include <string_view>

#include "kvmprof/base/notes.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::tui {

// Pages of plain text. On a terminal each replaces the last, and 'q' quits; elsewhere they follow
// each other.
class LiveScreen {
 public:
  LiveScreen(Output& out, Notes& notes);
  LiveScreen(const LiveScreen&) = delete;
  LiveScreen& operator=(const LiveScreen&) = delete;
  ~LiveScreen();

  void show(std::string_view page);
  bool was_told_to_quit() const;

 private:
  Output& out_;
  Notes& notes_;
  Notes::Sink earlier_sink_;
  std::string told_;  // stays on the screen
  std::optional<termios> earlier_keyboard_;
};

}  // namespace kvmprof::tui
