#include "views/listing_view.h"

#include <fmt/core.h>

#include "kvmprof/base/text.h"
#include "kvmprof/tui/terminal/dialogs.h"

namespace kvmprof::tui {

void ListingView::draw(Terminal& terminal) {
  terminal.put_title(title());
  is_cut_off_ = false;
  cursor_.draw(1, terminal.height() - 2, [&](size_t index, int line, bool at_cursor) {
    const std::string text = text_at(index);
    TextStyle style = style_at(index);
    style.reverse = at_cursor;
    terminal.put_padded(line, -first_column_, text, style);
    is_cut_off_ |= cells_of(text) - first_column_ > terminal.width();
  });
  terminal.put_status(search_failed_ ? fmt::format("No line has '{}'", sought_) : status());
}

void ListingView::on_key(KeyCode key) {
  constexpr int kSideStep = 16;
  search_failed_ = false;
  if (cursor_.on_key(key)) return;
  if (key == kKeyRight) {
    if (is_cut_off_) first_column_ += kSideStep;
  } else if (key == kKeyLeft && first_column_ > 0) {
    first_column_ -= kSideStep;
  } else if (key == '/') {
    ask_and_search();
  } else if (key == 'n' || key == 'N') {
    search(/*forwards=*/key == 'n');
  } else if (leaves_view(key)) {
    close();
  }
}

// An empty answer repeats the last search.
void ListingView::ask_and_search() {
  const std::optional<std::string> answer = ask_for_text(terminal_, "Search: ");
  if (!answer) return;
  if (!answer->empty()) sought_ = *answer;
  search(/*forwards=*/true);
}

void ListingView::search(bool forwards) {
  if (sought_.empty()) return;
  const size_t count = cursor_.size();
  for (size_t step = 1; step <= count; ++step) {
    const size_t index = (cursor_.index() + (forwards ? step : count - step)) % count;
    if (text_at(index).find(sought_) != std::string::npos) return cursor_.center_on(index);
  }
  search_failed_ = true;
}

void explain(Terminal& terminal, std::string_view title, std::string_view reason) {
  std::string text;
  int column = 0;
  for (std::string_view word; !(word = take_word(reason)).empty();) {
    if (column > 0 && column + cells_of(word) >= terminal.width()) {
      text.back() = '\n';
      column = 0;
    }
    text.append(word).push_back(' ');
    column += cells_of(word) + 1;
  }
  page_text(terminal, title, text);
}

}  // namespace kvmprof::tui
