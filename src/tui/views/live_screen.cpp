#include "kvmprof/tui/views/live_screen.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "kvmprof/base/text.h"

namespace kvmprof::tui {

LiveScreen::LiveScreen(Output& out) : out_(out) {
  termios keyboard{};
  // A background job that changed the terminal would be stopped.
  if (!isatty(out.fd()) || tcgetpgrp(STDIN_FILENO) != getpgrp() ||
      tcgetattr(STDIN_FILENO, &keyboard) != 0) {
    return;
  }
  earlier_keyboard_ = keyboard;
  keyboard.c_lflag &= ~tcflag_t{ICANON | ECHO};
  keyboard.c_cc[VMIN] = keyboard.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &keyboard);
}

LiveScreen::~LiveScreen() {
  if (earlier_keyboard_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &*earlier_keyboard_);
}

void LiveScreen::show(std::string_view page, const std::vector<std::string>& notes) {
  winsize size{};
  if (ioctl(out_.fd(), TIOCGWINSZ, &size) != 0 || size.ws_row == 0) {
    out_.print("{}\n", page);
  } else {
    constexpr std::string_view kClearScreen = "\033[H\033[2J";
    out_.put(kClearScreen);
    // The top of the page matters most, so nothing may scroll it away.
    std::string whole;
    for (const std::string& note : notes) whole += fmt::format("# {}\n", note);
    whole += page;
    std::string_view rest = whole;
    const size_t width = std::max<size_t>(size.ws_col, 1);
    for (size_t rows = 0; !rest.empty();) {
      const std::string_view line = take_until(rest, '\n');
      rows += std::max<size_t>((line.size() + width - 1) / width, 1);
      if (rows >= size.ws_row) break;
      out_.print("{}\n", line);
    }
  }
  out_.flush();
}

bool LiveScreen::was_told_to_quit() const {
  for (char key = 0; earlier_keyboard_ && read(STDIN_FILENO, &key, 1) == 1;) {
    if (key == 'q') return true;
  }
  return false;
}

}  // namespace kvmprof::tui
