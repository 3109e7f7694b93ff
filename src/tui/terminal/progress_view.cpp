#include "kvmprof/tui/terminal/progress_view.h"

#include <algorithm>
#include <string>

#include <fmt/core.h>

namespace kvmprof::tui {
namespace {

class ProgressView : public View {
 public:
  ProgressView(std::string_view input, unsigned percent) : input_(input), percent_(percent) {}

  void draw(Terminal& terminal) override {
    constexpr int kWidestBar = 60;
    const int width = std::clamp(terminal.width() - 2, 1, kWidestBar);
    const int left = (terminal.width() - width) / 2;
    const int line = terminal.height() / 2;
    const size_t done = static_cast<size_t>(width) * percent_ / 100;
    terminal.put(line - 1, left, fmt::format("Reading {:3}%  {}", percent_, input_));
    terminal.put(line, left, std::string(static_cast<size_t>(width), '.'));
    terminal.put(line, left, std::string(done, '#'), kBarStyle);
  }

  void on_key(KeyCode /*key*/) override {}

 private:
  std::string_view input_;
  unsigned percent_;
};

}  // namespace

void show_progress(Terminal& terminal, std::string_view input, unsigned percent) {
  ProgressView view(input, percent);
  terminal.show(view);
}

}  // namespace kvmprof::tui
