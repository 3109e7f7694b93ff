#include "kvmprof/tui/terminal/dialogs.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cwchar>

#include <fmt/core.h>

#include "kvmprof/base/text.h"
#include "kvmprof/tui/terminal/list_cursor.h"

namespace kvmprof::tui {
namespace {

class Menu : public View {
 public:
  Menu(std::string_view title, std::span<const std::string> items, size_t first_choice)
      : title_(title), items_(items), widest_(cells_of(title)) {
    for (const std::string& item : items) widest_ = std::max(widest_, cells_of(item));
    cursor_.resize(items.size());
    cursor_.move_to(first_choice);
  }

  void draw(Terminal& terminal) override {
    const auto room = static_cast<size_t>(terminal.height());
    const int lines = static_cast<int>(std::min(items_.size() + 2, room));
    const int columns = std::min(widest_ + 4, terminal.width());
    const int top = (terminal.height() - lines) / 2;
    const int left = (terminal.width() - columns) / 2;
    const int end = left + columns - 1;
    terminal.put_box(top, left, lines, columns);
    terminal.put(top, left + 2, title_, {.bold = true}, end);
    if (items_.size() + 2 > room) {
      const std::string place = fmt::format("{}/{}", cursor_.index() + 1, items_.size());
      terminal.put(top + lines - 1, left + 2, place, {}, end);
    }
    const int first_line = std::min(top + 1, terminal.height() - 1);
    cursor_.draw(first_line, std::max(lines - 2, 1), [&](size_t index, int line, bool at_cursor) {
      terminal.put_padded(line, left + 1, " " + items_[index], {.reverse = at_cursor}, end);
    });
  }

  void on_key(KeyCode key) override {
    if (cursor_.on_key(key)) return;
    if ((key == kKeyEnter || key == kKeyRight) && !items_.empty()) choice = cursor_.index();
    if (choice || leaves_view(key)) close();
  }

  bool fills_screen() const override { return false; }

  std::optional<size_t> choice;

 private:
  std::string_view title_;
  std::span<const std::string> items_;
  int widest_;
  ListCursor cursor_;
};

class Prompt : public View {
 public:
  explicit Prompt(std::string_view prompt) : prompt_(prompt) {}

  void draw(Terminal& terminal) override {
    const std::string text = std::string(prompt_) + typed();
    const int line = terminal.height() - 1;
    const int start = std::min(0, terminal.width() - 1 - cells_of(text));
    terminal.put_padded(line, start, text);
    terminal.put(line, start + cells_of(text), " ", kCursorStyle);
  }

  void on_key(KeyCode key) override {
    if (key == kKeyEnter) answer = typed();
    if (key == kKeyEnter || key == kKeyEscape) return close();
    if (key == kKeyBackspace) {
      if (!characters_.empty()) characters_.pop_back();
    } else if (key >= ' ' && key < kKeyUp) {
      characters_ += static_cast<wchar_t>(key);
    }
  }

  bool fills_screen() const override { return false; }

  std::optional<std::string> answer;

 private:
  std::string typed() const {
    std::string text;
    for (const wchar_t character : characters_) {
      std::array<char, MB_LEN_MAX> bytes{};
      std::mbstate_t state{};
      const size_t size = std::wcrtomb(bytes.data(), character, &state);
      if (size <= bytes.size()) text.append(bytes.data(), size);
    }
    return text;
  }

  std::string_view prompt_;
  std::wstring characters_;
};

class TextPager : public View {
 public:
  TextPager(std::string_view title, std::string_view text) : title_(title) {
    while (!text.empty()) lines_.push_back(take_until(text, '\n'));
  }

  void draw(Terminal& terminal) override {
    terminal.put_title(title_);
    terminal.put_status("Press q to go back");
    // The cursor is the first line on the screen, so that each key scrolls.
    const auto page = static_cast<size_t>(std::max(terminal.height() - 2, 1));
    top_.resize(lines_.size() - std::min(lines_.size(), page - 1));
    top_.draw(1, static_cast<int>(page), [](size_t, int, bool) {});
    for (size_t line = 0; line < std::min(page, lines_.size() - top_.index()); ++line)
      terminal.put_padded(static_cast<int>(line) + 1, 0, lines_[top_.index() + line]);
  }

  void on_key(KeyCode key) override {
    if (!top_.on_key(key) && (leaves_view(key) || key == kKeyEnter)) close();
  }

 private:
  std::string_view title_;
  std::vector<std::string_view> lines_;
  ListCursor top_;
};

}  // namespace

bool leaves_view(KeyCode key) { return key == 'q' || key == kKeyEscape || key == kKeyLeft; }

std::optional<size_t> choose_from_menu(Terminal& terminal, std::string_view title,
                                       std::span<const std::string> items, size_t first_choice) {
  Menu menu(title, items, first_choice);
  terminal.run(menu);
  return menu.choice;
}

void run_menu(Terminal& terminal, std::string_view title, const std::vector<MenuEntry>& entries) {
  std::vector<std::string> labels;
  labels.reserve(entries.size());
  for (const MenuEntry& entry : entries) labels.push_back(entry.label);
  if (const auto choice = choose_from_menu(terminal, title, labels)) entries[*choice].act();
}

std::optional<std::string> ask_for_text(Terminal& terminal, std::string_view prompt) {
  Prompt view(prompt);
  terminal.run(view);
  return view.answer;
}

void page_text(Terminal& terminal, std::string_view title, std::string_view text) {
  TextPager pager(title, text);
  terminal.run(pager);
}

void show_progress(Terminal& terminal, std::string_view input, unsigned percent) {
  terminal.show([&] {
    constexpr int kWidestBar = 60;
    const int width = std::clamp(terminal.width() - 2, 1, kWidestBar);
    const int left = (terminal.width() - width) / 2;
    const int line = terminal.height() / 2;
    const size_t done = static_cast<size_t>(width) * percent / 100;
    terminal.put(line - 1, left, fmt::format("Reading {:3}%  {}", percent, input));
    terminal.put(line, left, std::string(static_cast<size_t>(width), '.'));
    terminal.put(line, left, std::string(done, '#'), kBarStyle);
  });
}

}  // namespace kvmprof::tui
