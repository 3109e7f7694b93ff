#include "kvmprof/cli/parse/usage.h"

#include <array>

#include "kvmprof/base/text.h"

#include "options/common_options.h"

namespace kvmprof::cli {
namespace {

constexpr CommandInfo kProgram = {
    .operands = "COMMAND [ARGUMENTS]",
    .summary = "A perf-compatible profiler for KVM hosts and their guests",
    .examples =
        "sudo kvmprof record --vm web1 -g -- sleep 10\n"
        "kvmprof report\n"
        "kvmprof help record",
};

Usage describe(const CommandInfo& command, const Options& options) {
  Usage usage{command, {options.table().begin(), options.table().end()}};
  for (Options::Option& option : usage.options) option.apply = option.negate = nullptr;
  return usage;
}

constexpr size_t kHelpColumn = 30;
constexpr size_t kLineWidth = 100;

void print_entry(std::string_view term, std::string_view help, TextBuffer& out) {
  out.put("  ");
  out.put(term);
  size_t column = 2 + term.size();
  for (const std::string_view word : split(help, ' ')) {
    const bool is_first = word.data() == help.data();
    if (is_first ? column + 2 > kHelpColumn : column + 1 + word.size() > kLineWidth) {
      out.put('\n');
      column = 0;
    }
    const size_t gap = column < kHelpColumn ? kHelpColumn - column : 1;
    out.repeat(' ', gap);
    out.put(word);
    column += gap + word.size();
  }
  out.put('\n');
}

void print_commands(std::span<const CommandInfo> commands, TextBuffer& out) {
  out.put("\nCommands:\n");
  for (const CommandInfo& command : commands) print_entry(command.name, command.summary, out);
}

void print_options_and_examples(const Usage& usage, TextBuffer& out) {
  out.put("\nOptions:\n");
  for (const Options::Option& option : usage.options) {
    print_entry((option.names[0][1] == '-' ? "    " : "") + option_synopsis(option), option.help,
                out);
  }
  out.put("\nExamples:\n");
  for (const auto example : split(usage.command.examples, '\n')) out.print("  {}\n", example);
}

}  // namespace

Usage program_usage() {
  Options options;
  CommonOptions common;
  common.declare_global(options);
  return describe(kProgram, options);
}

Usage usage_of(const CommandInfo& command) {
  Options options;
  const std::unique_ptr<Command> instance = command.make();
  instance->declare(options);
  CommonOptions common;
  common.declare_for(command, options);
  return describe(command, options);
}

std::string option_synopsis(const Options::Option& option) {
  // By Options::Value.
  constexpr std::array kForms = {"{}", "{} {}", "{}[={}]", "{} [{}]"};
  return fmt::format(fmt::runtime(kForms[static_cast<size_t>(option.value)]),
                     join(option.names, ", "), option.value_name);
}

void print_overview(TextBuffer& out) {
  const Usage usage = program_usage();
  out.print("Usage: kvmprof [OPTIONS] {}\n\n{}.\n", usage.command.operands.name,
            usage.command.summary);
  print_commands(all_commands(), out);
  print_options_and_examples(usage, out);
  out.put("\n'kvmprof COMMAND --help' describes a command.\n");
}

void print_group_help(std::string_view word, std::span<const CommandInfo> commands,
                      TextBuffer& out) {
  out.print("Usage: kvmprof {} COMMAND [ARGUMENTS]\n", word);
  print_commands(commands, out);
  out.print("\n'kvmprof {} COMMAND --help' describes a command.\n", word);
}

void print_command_help(const CommandInfo& command, TextBuffer& out) {
  out.print("Usage: kvmprof {} [OPTIONS]{}{}\n\n{}\n", command.name,
            command.operands.name.empty() ? "" : " ", command.operands.name, command.summary);
  print_options_and_examples(usage_of(command), out);
}

}  // namespace kvmprof::cli
