#pragma once

#include <cstddef>
#include <functional>

#include "kvmprof/tui/terminal/keys.h"

namespace kvmprof::tui {

// The cursor in a list, and the part of the list that is on the screen. It knows only the list's
// length, so its cost does not depend on that.
class ListCursor {
 public:
  using DrawItem = std::function<void(size_t index, int line, bool at_cursor)>;

  size_t size() const { return size_; }
  // Zero in an empty list.
  size_t index() const { return index_; }

  void resize(size_t size);
  void move_to(size_t index);
  // Moves the cursor, and scrolls its line to the middle of the screen.
  void center_on(size_t index);
  // The arrows, PgUp, PgDn, space, Home and End. False for any other key.
  bool on_key(KeyCode key);

  // Scrolls to the cursor, and draws what fits in `lines` lines from `first_line` on.
  void draw(int first_line, int lines, const DrawItem& draw_item);

 private:
  size_t size_ = 0;
  size_t index_ = 0;
  size_t top_ = 0;
  size_t page_ = 1;
  bool centers_ = false;
};

}  // namespace kvmprof::tui
