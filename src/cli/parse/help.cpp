#include "parse/help.h"

#include "kvmprof/base/text.h"

namespace kvmprof::cli {
namespace {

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
