#include "options/common_options.h"

#include <array>
#include <cstdlib>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::cli {
namespace {

constexpr auto kColorChoices = std::to_array<Choice<std::optional<bool>>>(
    {{"always", true}, {"never", false}, {"auto", std::nullopt}});

void declare_color(
    Options& options, std::optional<bool>& color, std::string_view name = "--color",
    std::string_view help = "colour large shares (default: auto, which means on a terminal)",
    Options::Value kind = Options::Value::Attached) {
  options.words(
      name, "", help, choice_names(kColorChoices),
      [&color](std::string_view when) {
        color = when.empty() ? true : choose(kColorChoices, when).value;
      },
      kind);
}

constexpr Placeholder kGuestFile{"[VM=]FILE", Completion::File};

// Both a file's name and "guest=NAME" may hold a '=', so what exists decides.
ksyms::GuestPath split_vm_and_path(const std::string& argument) {
  const size_t first = argument.find('=', argument.starts_with("guest=") ? 6 : 1);
  const size_t fallback = first == std::string::npos ? argument.find('=', 1) : first;
  if (fallback == std::string::npos || path_exists(argument)) return {.vm = {}, .path = argument};
  size_t split = argument.find('=', 1);
  while (split != std::string::npos && !path_exists(argument.substr(split + 1))) {
    split = argument.find('=', split + 1);
  }
  if (split == std::string::npos) split = fallback;
  return {.vm = argument.substr(0, split), .path = argument.substr(split + 1)};
}

Options::Handler append_to(std::vector<ksyms::GuestPath>& paths) {
  return
      [&paths](std::string_view value) { paths.push_back(split_vm_and_path(std::string(value))); };
}

void declare_guest_options(Options& options, ksyms::KernelFiles& files, bool& guest_code) {
  options.value("--guestkallsyms", kGuestFile, "a copy of a guest's /proc/kallsyms; repeatable",
                append_to(files.guest_kallsyms));
  options.repeatable();
  options.value("--guestmodules", kGuestFile, "a copy of a guest's /proc/modules; repeatable",
                append_to(files.guest_modules));
  options.repeatable();
  options.value("--guestvmlinux", kGuestFile, "a guest kernel's ELF file; repeatable",
                append_to(files.guest_vmlinux));
  options.repeatable();
  declare_guest_mount(options, files);
  options.flag("--guest-code", "guests run their VMM's own code, at the same addresses",
               guest_code);
}

}  // namespace

bool Presentation::wants_color() const {
  if (color) return *color;
  const char* const no_color = std::getenv("NO_COLOR");
  return (no_color == nullptr || *no_color == '\0') && tui::Terminal::is_available();
}

void declare_json(Options& options, bool& as_json) {
  options.flag("--json", "print one JSON object, for programs", as_json);
  options.yield_abbreviations();
}

void refuse_beside_json(std::initializer_list<std::pair<std::string_view, bool>> views) {
  for (const auto& [name, is_given] : views) {
    if (is_given) fail_usage("{} has no JSON form; leave out either that or --json", name);
  }
}

bool opens_screen(std::optional<bool> wanted) {
  if (wanted == false) return false;
  const bool available = tui::Terminal::is_available();
  if (wanted && !available)
    fail("--tui needs stdout to be a terminal with a known TERM; use --stdio for text");
  return available;
}

void declare_guest_mount(Options& options, ksyms::KernelFiles& files) {
  options.value("--guestmount", kFolderValue,
                "DIR/PID/ is the root of the guest whose VMM has that pid", files.guest_mount);
}

void declare_guest_roots(Options& options, ksyms::KernelFiles& files) {
  options.value("--guestroot", {"[VM=]DIR|IMAGE", Completion::File},
                "a copy or mount of a guest's file system, or its disk; repeatable",
                append_to(files.guest_roots));
  options.repeatable();
}

void declare_guest_disks(Options& options, bool& uses_noted_disks) {
  options.flag("--guest-disks", "take guests' files from the disks that their VMs had",
               uses_noted_disks);
  options.yield_abbreviations();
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
  if (command.guest_options == KernelsAndRoots) {
    declare_guest_roots(options, guests.files);
    declare_guest_disks(options, guests.uses_noted_disks);
  }
  if (command.colored) {
    declare_color(options, presentation.color);
    declare_color(options, presentation.color, "--stdio-color", "perf's name for --color",
                  Options::Value::Optional);
    options.sets_the_same_as("--color");
  }
  if (command.paged) declare_no_pager(options, presentation.no_pager);
  options.flag("-h,--help", "show this help", wants_help);
}

}  // namespace kvmprof::cli
