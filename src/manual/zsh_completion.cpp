#include <array>

#include "kvmprof/base/text.h"
#include "kvmprof/base/text_buffer.h"

#include "command_tree.h"

namespace kvmprof::manual {
namespace {

using Value = cli::Options::Value;

// For the inside of single quotes; each of `special` also gets a backslash.
std::string zsh_escaped(std::string_view text, std::string_view special = "") {
  std::string result;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) result += '\\';
    c == '\'' ? result += R"('\'')" : result += c;
  }
  return result;
}

std::string action(cli::Completion completion, const ChoiceNames& choices) {
  constexpr auto kActions = std::to_array<std::string_view>(
      {" ", "_kvmprof_choices ", "_kvmprof_files", "_kvmprof_files -/", "_kvmprof_vms",
       "_kvmprof_events", "_users", "_normal"});
  const std::string call =
      fmt::format("{}{}", kActions[static_cast<size_t>(completion)], join(choices, " "));
  // In braces, it runs without the options that _arguments would add.
  return call == " " ? call : "{" + call + "}";
}

void print_option_spec(const cli::Options::Option& option, TextBuffer& out) {
  std::string rest = fmt::format("[{}]", zsh_escaped(option.help, "[]:\\"));
  if (option.value != Value::None) {
    rest +=
        fmt::format("{}{}:{}", option.value == Value::Required ? ":" : "::",
                    zsh_escaped(option.value_name, ":"), action(option.completion, option.choices));
  }
  const auto mark = [&](std::string_view separate, std::string_view attached) {
    return option.value == Value::None ? "" : option.value == Value::Attached ? attached : separate;
  };
  for (const std::string& name : option.names) {
    out.print("    '*{}{}{}'\n", name, name[1] == '-' ? mark("=", "=-") : mark("+", "-"), rest);
  }
}

void print_node(const CommandNode& node, TextBuffer& out) {
  const bool runs_program = node.operands == cli::Completion::Program;
  out.print("\n_{}_words() {{\n  local -a specs=(\n", node.name);
  for (const cli::Options::Option& option : node.options) print_option_spec(option, out);
  if (node.branches.empty()) {
    out.put("  )\n  _arguments -s -S : $specs");
    if (node.operands != cli::Completion::Nothing) {
      out.print(" '{}operand:{}'",
                runs_program ? "(-)*:::" : "*:", action(node.operands, node.operand_choices));
    }
    out.put("\n}\n");
    return;
  }
  out.put("  )\n  local -a branches=(\n");
  for (const CommandNode::Branch& branch : node.branches) {
    out.print("    '{}:{}'\n", branch.word, zsh_escaped(branch.summary));
  }
  out.put("  )\n  local -A targets=(\n");
  for (const CommandNode::Branch& branch : node.branches) {
    out.print("    {} _{}_words\n", branch.word, branch.target);
  }
  out.put("  )\n  _kvmprof_branch\n}\n");
}

}  // namespace

std::string zsh_functions(std::span<const CommandNode> tree) {
  TextBuffer out;
  for (const CommandNode& node : tree) print_node(node, out);
  out.put("\n_kvmprof \"$@\"\n");
  return std::string(out.text());
}

}  // namespace kvmprof::manual
