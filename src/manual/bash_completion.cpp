#include <array>

#include "kvmprof/base/text.h"
#include "kvmprof/base/text_buffer.h"

#include "command_tree.h"

namespace kvmprof::manual {
namespace {

// An argument for _kvmprof_offer.
std::string offer(cli::Completion completion, const ChoiceNames& choices) {
  constexpr auto kKinds = std::to_array<std::string_view>(
      {"nothing", "choice ", "file", "directory", "vm", "event", "user", "program"});
  return fmt::format("'{}{}'", kKinds[static_cast<size_t>(completion)], join(choices, " "));
}

void print_option(const cli::Options::Option& option, TextBuffer& out) {
  using enum cli::Options::Value;
  const std::string value = option.value == None ? "" : offer(option.completion, option.choices);
  for (const std::string& name : option.names) {
    out.print("  values[{}]={}\n", name, value);
    if (option.value == Attached) out.print("  attached[{}]=yes\n", name);
  }
}

}  // namespace

std::string bash_tables(std::span<const CommandNode> tree) {
  TextBuffer out;
  for (const CommandNode& node : tree) {
    out.print("\n_{}_table() {{\n  values=() attached=() branches=() operands={}\n", node.name,
              offer(node.operands, node.operand_choices));
    for (const cli::Options::Option& option : node.options) print_option(option, out);
    for (const CommandNode::Branch& branch : node.branches) {
      out.print("  branches[{}]=_{}_table\n", branch.word, branch.target);
    }
    out.put("}\n");
  }
  return std::string(out.text());
}

}  // namespace kvmprof::manual
