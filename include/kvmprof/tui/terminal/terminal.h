#pragma once

#include <climits>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "kvmprof/tui/terminal/keys.h"

namespace kvmprof::tui {

enum class Color : uint8_t { Default, Red, Green, Yellow, Blue, Magenta, Cyan };

// The user can turn colour off, so it must never be all that tells two things apart.
struct TextStyle {
  Color color = Color::Default;
  bool bold = false;
  bool reverse = false;
  bool underline = false;
};

constexpr TextStyle kBarStyle = {.color = Color::Blue, .bold = true, .reverse = true};
constexpr TextStyle kCursorStyle = {.reverse = true};

// perf's colours for a share: red from 5%, green from 0.5%.
TextStyle style_of_share(double percent);

// How many cells Terminal::put() needs for `text`.
int cells_of(std::string_view text);

class Terminal;

// Something that takes the screen and the keys until it closes itself.
class View {
 public:
  virtual ~View() = default;

  virtual void draw(Terminal& terminal) = 0;
  // May run another view.
  virtual void on_key(KeyCode key) = 0;
  // Comes ten times a second, also while another view is in front. True asks for a redraw.
  virtual bool on_tick(bool /*in_front*/) { return false; }
  // A view that does not fill the screen is drawn over the view that opened it.
  virtual bool fills_screen() const { return true; }

  void close() { closed_ = true; }
  bool is_closed() const { return closed_; }

 private:
  bool closed_ = false;
};

// The full screen on stdout; there is one at a time. The terminal is put back on any exit, fatal
// signals included. What is written to stderr meanwhile, such as notes, is held until then.
class Terminal {
 public:
  // Whether stdout is a terminal that can move its cursor, and there is a keyboard.
  static bool is_available();

  explicit Terminal(bool colored);
  ~Terminal();

  // At least 1.
  int width() const;
  int height() const;

  // Draws as much of `text` as lies on the screen and left of column `end`; `column` may be
  // negative. The text goes through printable(). Returns the column after what it took.
  int put(int line, int column, std::string_view text, TextStyle style = {}, int end = INT_MAX);
  // The same, and blanks in `style` up to `end`.
  void put_padded(int line, int column, std::string_view text, TextStyle style = {},
                  int end = INT_MAX);
  void put_title(std::string_view text) { put_padded(0, 0, text, kBarStyle); }
  void put_status(std::string_view text) { put_padded(height() - 1, 0, text, kBarStyle); }
  // An empty box with a border.
  void put_box(int line, int column, int lines, int columns);

  // Returns when the view has closed.
  void run(View& view);
  // Replaces the screen with what `draw` puts, also for work that does not return to a loop.
  void show(const std::function<void()>& draw);

 private:
  class Curses;

  void draw_views();
  bool tick_views();

  std::unique_ptr<Curses> curses_;
  std::vector<View*> views_;  // the one in front comes last
};

}  // namespace kvmprof::tui
