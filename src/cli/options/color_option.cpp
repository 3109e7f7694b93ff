#include "options/color_option.h"

#include <cstdlib>

#include "kvmprof/base/error.h"
#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::cli {
namespace {

constexpr std::string_view kWhen = "always|never|auto";

Options::Handler color_handler(std::optional<bool>& choice) {
  return [&choice](std::string_view when) {
    if (when == "auto") return choice.reset();
    if (!when.empty() && when != "always" && when != "never") {
      fail_usage("choose from always, never, auto");
    }
    choice = when != "never";
  };
}

}  // namespace

void declare_color(Options& options, std::optional<bool>& choice) {
  options.value("--color", kWhen, "colour large shares (default: auto, which means on a terminal)",
                color_handler(choice), Options::Value::Attached);
}

void declare_stdio_color(Options& options, std::optional<bool>& choice) {
  options.value("--stdio-color", kWhen, "perf's name for --color", color_handler(choice),
                Options::Value::Optional);
}

bool wants_color(std::optional<bool> choice) {
  if (choice) return *choice;
  const char* const no_color = std::getenv("NO_COLOR");
  return (no_color == nullptr || *no_color == '\0') && tui::Terminal::is_available();
}

}  // namespace kvmprof::cli
