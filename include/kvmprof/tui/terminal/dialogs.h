// Small views that ask the user something, or tell something.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::tui {

// Whether `key` is one of those that leave a view: q, Esc and the left arrow.
bool leaves_view(KeyCode key);

// A menu over the present view. Gives nothing when the user leaves it.
std::optional<size_t> choose_from_menu(Terminal& terminal, std::string_view title,
                                       std::span<const std::string> items, size_t first_choice = 0);

struct MenuEntry {
  std::string label;
  std::function<void()> act;
};

// Does what the user chooses.
void run_menu(Terminal& terminal, std::string_view title, const std::vector<MenuEntry>& entries);

// A prompt in the last line. Gives nothing after Esc.
std::optional<std::string> ask_for_text(Terminal& terminal, std::string_view prompt);

// Lines of text on the whole screen.
void page_text(Terminal& terminal, std::string_view title, std::string_view text);

// Draws a bar once, and does not wait.
void show_progress(Terminal& terminal, std::string_view input, unsigned percent);

}  // namespace kvmprof::tui
