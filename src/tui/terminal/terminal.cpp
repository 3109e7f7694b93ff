#include "kvmprof/tui/terminal/terminal.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <clocale>
#include <cstdio>
#include <cwchar>
#include <optional>

#include <absl/cleanup/cleanup.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/report/share_color.h"

#include "terminal/terminal_guard.h"

// The headers of ncurses come last, since their macros take names such as `lines` and `columns`.
#define NCURSES_NOMACROS
#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <term.h>
#undef lines
#undef columns

namespace kvmprof::tui {
namespace {

constexpr std::chrono::milliseconds kTick{100};
constexpr int kEscapeDelayMs = 25;
constexpr KeyCode kKeyRedraw = 'L' & 0x1f;
// In the order of Color.
constexpr std::array<short, 7> kColors = {-1,         COLOR_RED,     COLOR_GREEN, COLOR_YELLOW,
                                          COLOR_BLUE, COLOR_MAGENTA, COLOR_CYAN};

using Stream = CHandle<FILE, fclose>;

// Not stdin, which may bring the recording.
Stream open_keyboard() {
  return Stream(isatty(STDIN_FILENO) != 0 ? fdopen(dup(STDIN_FILENO), "r")
                                          : fopen("/dev/tty", "re"));
}

// The control sequences of these names, back to back. Empty when TERM is unknown.
std::string control_sequences(std::initializer_list<const char*> names) {
  int error = 0;
  if (setupterm(nullptr, STDOUT_FILENO, &error) != OK) return {};
  std::string text;
  for (const char* const name : names) {
    const char* const sequence = tigetstr(name);
    const std::string_view bytes = sequence != nullptr ? sequence : "";
    text += bytes.substr(0, bytes.find("$<"));  // what follows is a delay, and not for sending
  }
  del_curterm(cur_term);
  return text;
}

// Removes the first character of valid UTF-8. One that the locale cannot show becomes '?'.
wchar_t take_character(std::string_view& text) {
  const auto lead = static_cast<uint8_t>(text.front());
  const int length = std::countl_one(lead);
  wchar_t character = lead & (0x7f >> length);
  const std::string_view bytes = text.substr(0, static_cast<size_t>(std::max(length, 1)));
  for (const char byte : bytes.substr(1)) character = character << 6 | (byte & 0x3f);
  text.remove_prefix(bytes.size());
  return wcwidth(character) < 0 ? L'?' : character;
}

KeyCode code_of_function_key(wint_t key) {
  constexpr auto kCodes = std::to_array<std::pair<wint_t, KeyCode>>({
      {KEY_UP, kKeyUp},
      {KEY_DOWN, kKeyDown},
      {KEY_LEFT, kKeyLeft},
      {KEY_RIGHT, kKeyRight},
      {KEY_PPAGE, kKeyPageUp},
      {KEY_NPAGE, kKeyPageDown},
      {KEY_HOME, kKeyHome},
      {KEY_END, kKeyEnd},
      {KEY_BTAB, kKeyBackTab},
      {KEY_F(1), kKeyF1},
      {KEY_ENTER, kKeyEnter},
      {KEY_BACKSPACE, kKeyBackspace},
  });
  for (const auto& [curses_key, code] : kCodes) {
    if (curses_key == key) return code;
  }
  return kKeyRedraw;  // also for KEY_RESIZE
}

}  // namespace

class Terminal::Curses {
 public:
  explicit Curses(bool colored) {
    std::setlocale(LC_CTYPE, "");
    if (keyboard_) screen_.reset(newterm(nullptr, stdout, keyboard_.get()));
    if (!screen_) fail("cannot use this terminal; check TERM, or ask for text with --stdio");
    window_ = stdscr;
    cbreak();
    noecho();
    keypad(stdscr, true);
    curs_set(0);
    set_escdelay(kEscapeDelayMs);
    wtimeout(stdscr, static_cast<int>(kTick.count()));
    if (colored) start_colors();
  }
  ~Curses() { endwin(); }

  int width() const { return std::max(getmaxx(window_), 1); }
  int height() const { return std::max(getmaxy(window_), 1); }

  void set_style(TextStyle style) const {
    const attr_t attributes = (style.bold ? A_BOLD : 0) | (style.reverse ? A_REVERSE : 0) |
                              (style.underline ? A_UNDERLINE : 0);
    wattr_set(stdscr, attributes, colored_ ? static_cast<short>(style.color) : short{0}, nullptr);
  }

  // Nothing when a tick passes without a key.
  std::optional<KeyCode> read_key() const {
    wint_t key = 0;
    const int kind = wget_wch(stdscr, &key);
    if (kind == KEY_CODE_YES) return code_of_function_key(key);
    if (kind == OK) return key == '\b' ? kKeyBackspace : key == '\r' ? kKeyEnter : KeyCode{key};
    pollfd keyboard{.fd = fileno(keyboard_.get()), .events = 0, .revents = 0};
    if (poll(&keyboard, 1, 0) > 0) fail("the terminal has hung up");
    return std::nullopt;
  }

 private:
  void start_colors() {
    colored_ = has_colors() && start_color() == OK && use_default_colors() == OK;
    for (size_t pair = 1; colored_ && pair < kColors.size(); ++pair)
      init_pair(static_cast<short>(pair), kColors[pair], -1);
  }

  // Before the screen, since ncurses takes the signals that have no handler yet.
  TerminalGuard guard_{control_sequences({"sgr0", "cnorm", "rmkx", "rmcup"})};
  Stream keyboard_ = open_keyboard();
  CHandle<SCREEN, delscreen> screen_;
  WINDOW* window_ = nullptr;
  bool colored_ = false;
};

TextStyle style_of_share(double percent) {
  constexpr std::array kByHeat = {Color::Default, Color::Green, Color::Red};
  return {.color = kByHeat[static_cast<size_t>(output::heat_of(percent))]};
}

int cells_of(std::string_view text) {
  const std::string shown = printable(text);
  int cells = 0;
  for (std::string_view rest = shown; !rest.empty();) cells += wcwidth(take_character(rest));
  return cells;
}

bool Terminal::is_available() {
  return isatty(STDOUT_FILENO) != 0 && !control_sequences({"cup"}).empty() && open_keyboard();
}

Terminal::Terminal(bool colored) : curses_(std::make_unique<Curses>(colored)) {}
Terminal::~Terminal() = default;

int Terminal::width() const { return curses_->width(); }
int Terminal::height() const { return curses_->height(); }

int Terminal::put(int line, int column, std::string_view text, TextStyle style, int end) {
  end = std::min(end, width());
  const std::string shown = printable(text);
  std::wstring visible;
  int start = column;
  for (std::string_view rest = shown; !rest.empty();) {
    const wchar_t character = take_character(rest);
    const int cells = wcwidth(character);
    if (column + cells > end) break;
    column += cells;
    if (start < 0)
      start = column;
    else
      visible += character;
  }
  curses_->set_style(style);
  if (wmove(stdscr, line, start) == OK) waddwstr(stdscr, visible.c_str());
  return column;
}

void Terminal::put_padded(int line, int column, std::string_view text, TextStyle style, int end) {
  column = std::max(put(line, column, text, style, end), 0);
  put(line, column, std::string(static_cast<size_t>(width()), ' '), style, end);
}

void Terminal::put_box(int line, int column, int lines, int columns) {
  const int bottom = line + lines - 1;
  const int right = column + columns - 1;
  for (int inner = line; inner <= bottom; ++inner) put_padded(inner, column, "", {}, right + 1);
  for (const int edge : {line, bottom}) mvwhline(stdscr, edge, column, ACS_HLINE, columns);
  for (const int edge : {column, right}) mvwvline(stdscr, line, edge, ACS_VLINE, lines);
  mvwaddch(stdscr, line, column, ACS_ULCORNER);
  mvwaddch(stdscr, line, right, ACS_URCORNER);
  mvwaddch(stdscr, bottom, column, ACS_LLCORNER);
  mvwaddch(stdscr, bottom, right, ACS_LRCORNER);
}

// NOLINTNEXTLINE(*-to-static): curses is set up only while a Terminal lives
void Terminal::show(const std::function<void()>& draw) {
  werase(stdscr);
  draw();
  wrefresh(stdscr);
}

void Terminal::run(View& view) {
  views_.push_back(&view);
  const absl::Cleanup leave = [this] { views_.pop_back(); };
  auto last_tick = std::chrono::steady_clock::now();
  // A view that closes takes those in front of it along.
  for (bool stale = true; std::ranges::none_of(views_, &View::is_closed);) {
    if (stale) draw_views();
    const std::optional<KeyCode> key = curses_->read_key();
    if (key == kKeyRedraw)
      clearok(stdscr, true);
    else if (key)
      view.on_key(*key);
    stale = key.has_value();
    if (const auto now = std::chrono::steady_clock::now(); !key || now - last_tick >= kTick) {
      last_tick = now;
      stale |= tick_views();
    }
  }
}

void Terminal::draw_views() {
  size_t first = views_.size() - 1;
  while (first > 0 && !views_[first]->fills_screen()) --first;
  show([&] {
    for (size_t index = first; index < views_.size(); ++index) views_[index]->draw(*this);
  });
}

bool Terminal::tick_views() {
  bool stale = false;
  for (View* const view : views_) stale |= view->on_tick(view == views_.back());
  return stale;
}

}  // namespace kvmprof::tui
