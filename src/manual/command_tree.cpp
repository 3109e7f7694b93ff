#include "command_tree.h"

#include <algorithm>
#include <utility>

#include "kvmprof/base/text.h"
#include "kvmprof/cli/parse/usage.h"

namespace kvmprof::manual {
namespace {

std::string node_name(std::string_view command) {
  std::string name(trim(fmt::format("kvmprof {}", command)));
  std::ranges::replace_if(name, [](char c) { return c == ' ' || c == '-'; }, '_');
  return name;
}

CommandNode node_of(const cli::CommandInfo& command) {
  CommandNode node{.name = node_name(command.name),
                   .options = cli::usage_of(command).options,
                   .operands = command.operands.completion};
  if (command.operand_choices) node.operand_choices = command.operand_choices();
  for (const auto& [word, target] : command.subcommands) {
    node.branches.push_back(
        {std::string(word), node_name(target), fmt::format("perf {} {}", command.name, word)});
  }
  return node;
}

}  // namespace

std::vector<CommandNode> command_tree() {
  CommandNode root{.name = node_name(""), .options = cli::program_usage().options};
  std::vector<CommandNode> nodes;
  for (const cli::CommandInfo& command : cli::all_commands()) {
    nodes.push_back(node_of(command));
    std::string_view second_word = command.name;
    const std::string first_word(take_until(second_word, ' '));
    const std::string summary(command.summary);
    const std::string parent = node_name(first_word);
    if (second_word.empty()) {
      root.branches.push_back({first_word, parent, summary});
      continue;
    }
    auto group = std::ranges::find(nodes, parent, &CommandNode::name);
    if (group == nodes.end()) {
      root.branches.push_back({first_word, parent, "A group of commands"});
      group = nodes.insert(nodes.end(), {.name = parent});
    }
    group->branches.push_back({std::string(second_word), node_name(command.name), summary});
  }
  root.branches.push_back({"help", root.name, "Describe a command"});
  nodes.push_back(std::move(root));
  return nodes;
}

}  // namespace kvmprof::manual
