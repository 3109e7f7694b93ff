#include "kvmprof/tui/terminal/list_cursor.h"

#include <algorithm>
#include <utility>

namespace kvmprof::tui {
namespace {

size_t back_by(size_t index, size_t count) { return index - std::min(index, count); }

}  // namespace

void ListCursor::resize(size_t size) {
  size_ = size;
  move_to(index_);
}

void ListCursor::move_to(size_t index) { index_ = std::min(index, back_by(size_, 1)); }

void ListCursor::center_on(size_t index) {
  move_to(index);
  centers_ = true;
}

bool ListCursor::on_key(KeyCode key) {
  switch (key) {
    case kKeyUp:
      move_to(back_by(index_, 1));
      break;
    case kKeyDown:
      move_to(index_ + 1);
      break;
    case kKeyHome:
      move_to(0);
      break;
    case kKeyEnd:
      move_to(size_);
      break;
    case kKeyPageUp:
      top_ = back_by(top_, page_);
      move_to(back_by(index_, page_));
      break;
    case kKeyPageDown:
    case ' ':
      top_ += page_;
      move_to(index_ + page_);
      break;
    default:
      return false;
  }
  return true;
}

void ListCursor::draw(int first_line, int lines, const DrawItem& draw_item) {
  if (lines <= 0) return;
  page_ = static_cast<size_t>(lines);
  if (std::exchange(centers_, false)) top_ = back_by(index_, page_ / 2);
  top_ = std::min(std::clamp(top_, back_by(index_, page_ - 1), index_), back_by(size_, page_));
  for (size_t index = top_; index < std::min(size_, top_ + page_); ++index)
    draw_item(index, first_line + static_cast<int>(index - top_), index == index_);
}

}  // namespace kvmprof::tui
