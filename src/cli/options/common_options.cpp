#include "options/common_options.h"

#include <array>
#include <cstdlib>

#include "kvmprof/tui/terminal/terminal.h"

#include "options/symbol_options.h"

namespace kvmprof::cli {
namespace {

constexpr auto kColorChoices = std::to_array<Choice<std::optional<bool>>>(
    {{"always", true}, {"never", false}, {"auto", std::nullopt}});

void declare_color(Options& options, std::string_view name, std::string_view help,
                   Options::Value kind, std::optional<bool>& color) {
  options.words(
      name, "", help, choice_names(kColorChoices),
      [&color](std::string_view when) {
        color = when.empty() ? true : choose(kColorChoices, when).value;
      },
      kind);
}

void declare_color(Options& options, std::optional<bool>& color) {
  declare_color(options, "--color",
                "colour large shares (default: auto, which means on a terminal)",
                Options::Value::Attached, color);
}

}  // namespace

bool Presentation::wants_color() const {
  if (color) return *color;
  const char* const no_color = std::getenv("NO_COLOR");
  return (no_color == nullptr || *no_color == '\0') && tui::Terminal::is_available();
}

void declare_no_pager(Options& options, bool& no_pager) {
  options.flag("--no-pager", "print straight to the terminal", no_pager);
}

void CommonOptions::declare_global(Options& options) {
  options.stop_at_first_operand();
  options.value("--buildid-dir", kFolderValue,
                "the build-id cache (default: ~/.debug, as for perf)", buildid_dir);
  declare_color(options, presentation.color);
  declare_no_pager(options, presentation.no_pager);
  options.flag("-v,--version", "show the version", wants_version);
  options.flag("-h,--help", "show this help", wants_help);
}

void CommonOptions::declare_for(const CommandInfo& command, Options& options) {
  using enum GuestOptions::Offered;
  if (command.guest_options != None)
    declare_guest_options(options, guests.files, guests.run_vmm_code);
  if (command.guest_options == KernelsAndRoots) declare_guest_roots(options, guests.files);
  if (command.colored) {
    declare_color(options, presentation.color);
    declare_color(options, "--stdio-color", "perf's name for --color", Options::Value::Optional,
                  presentation.color);
  }
  if (command.paged) declare_no_pager(options, presentation.no_pager);
  options.flag("-h,--help", "show this help", wants_help);
}

}  // namespace kvmprof::cli
