#include "help.h"

#include "kvmprof/base/text.h"

namespace kvmprof {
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

void print_options(const Options& options, TextBuffer& out) {
  out.put("\nOptions:\n");
  for (const Options::Option& option : options.table()) {
    print_entry((option.letter == 0 ? "    " : "") + option_synopsis(option), option.help, out);
  }
}

}  // namespace

std::string option_synopsis(const Options::Option& option) {
  std::vector<std::string> names;
  if (option.letter != 0) names.push_back({'-', option.letter});
  for (const std::string& name : option.long_names) names.push_back("--" + name);
  std::string synopsis = join(names, ", ");
  switch (option.value) {
    case Options::Value::None:
      return synopsis;
    case Options::Value::Required:
      return fmt::format("{} {}", synopsis, option.value_name);
    case Options::Value::Attached:
      return fmt::format("{}[={}]", synopsis, option.value_name);
    case Options::Value::Optional:
      return fmt::format("{} [{}]", synopsis, option.value_name);
  }
  return synopsis;
}

void print_overview(const Options& global_options, TextBuffer& out) {
  out.put("Usage: kvmprof [OPTIONS] COMMAND [ARGUMENTS]\n\n");
  out.put("A perf-compatible profiler for KVM hosts and their guests.\n\nCommands:\n");
  for (const CommandInfo& command : all_commands()) print_entry(command.name, command.summary, out);
  print_options(global_options, out);
  out.put("\n'kvmprof COMMAND --help' describes a command.\n");
}

void print_command_help(const CommandInfo& command, const Options& options, TextBuffer& out) {
  out.print("Usage: kvmprof {} [OPTIONS]{}{}\n\n{}\n", command.name,
            command.operands.empty() ? "" : " ", command.operands, command.summary);
  print_options(options, out);
  out.put("\nExamples:\n");
  for (const std::string_view example : split(command.examples, '\n')) out.print("  {}\n", example);
}

}  // namespace kvmprof
