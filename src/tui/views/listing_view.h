#pragma once

#include <string>
#include <string_view>

#include "kvmprof/tui/terminal/list_cursor.h"
#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::tui {

// Lines of text with a cursor, which can be scrolled both ways and searched.
class ListingView : public View {
 public:
  void draw(Terminal& terminal) final;
  void on_key(KeyCode key) override;

 protected:
  explicit ListingView(Terminal& terminal) : terminal_(terminal) {}

  virtual std::string title() const = 0;
  virtual std::string status() const = 0;
  virtual std::string text_at(size_t index) const = 0;
  virtual TextStyle style_at(size_t index) const = 0;

  ListCursor& cursor() { return cursor_; }
  const ListCursor& cursor() const { return cursor_; }

 private:
  void ask_and_search();
  void search(bool forwards);

  Terminal& terminal_;
  ListCursor cursor_;
  int first_column_ = 0;
  bool is_cut_off_ = false;  // whether a line on the screen goes on to the right
  std::string sought_;
  bool search_failed_ = false;
};

// Why a view has nothing to show, broken into lines that fit.
void explain(Terminal& terminal, std::string_view title, std::string_view reason);

}  // namespace kvmprof::tui
