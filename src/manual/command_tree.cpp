#include "command_tree.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "kvmprof/base/text.h"
#include "kvmprof/cli/parse/usage.h"

namespace kvmprof::manual {
namespace {

using Kind = Candidates::Kind;

constexpr auto kPlaceholders = std::to_array<std::pair<std::string_view, Kind>>({
    {"COMMAND", Kind::Program},
    {"FILE", Kind::File},
    {"DIR", Kind::Directory},
    {"VM", Kind::Vm},
    {"EVENTS", Kind::Event},
    {"USER", Kind::User},
});

// Of "wdiff:W1" or "[hw", the part to type as it stands. Placeholders have none.
std::string literal_of(std::string_view item) {
  consume_prefix(item, "[");
  const auto is_literal = [](unsigned char c) {
    return std::islower(c) != 0 || std::isdigit(c) != 0 || c == '_' || c == '-';
  };
  return {item.begin(), std::ranges::find_if_not(item, is_literal)};
}

Candidates choice_of(const std::vector<std::string_view>& items) {
  Candidates candidates;
  for (const std::string_view item : items) {
    if (!literal_of(item).empty()) candidates.choices.push_back(literal_of(item));
  }
  return candidates.choices.size() > 1 ? Candidates{Kind::Choice, candidates.choices}
                                       : Candidates();
}

Candidates named_by(std::string_view placeholder) {
  if (placeholder.find('|') != std::string_view::npos) return choice_of(split(placeholder, '|'));
  for (const auto& [name, kind] : kPlaceholders) {
    if (placeholder.find(name) != std::string_view::npos) return {kind};
  }
  return {};
}

Candidates listed_in(std::string_view help) {
  std::string plain;
  while (!help.empty()) {
    plain += take_until(help, '(');
    take_until(help, ')');
  }
  const size_t colon = plain.find(": ");
  if (colon == std::string::npos) return {};
  std::vector<std::string_view> items;
  for (const std::string_view item : split(std::string_view(plain).substr(colon + 1), ',')) {
    const std::vector<std::string_view> words = split(item, ' ');
    if (words.size() == 3 && words[1] == "or") items.push_back(words.front());
    if (words.size() == 1 || words[words.size() - 2] == "or" || words.front() == "and") {
      items.push_back(words.back());
    }
  }
  return choice_of(items);
}

std::string node_name(std::string_view command) {
  std::string name(trim(fmt::format("kvmprof {}", command)));
  std::ranges::replace_if(name, [](char c) { return c == ' ' || c == '-'; }, '_');
  return name;
}

CommandNode node_of(const cli::CommandInfo& command) {
  CommandNode node{.name = node_name(command.name),
                   .options = cli::usage_of(command).options,
                   .operands = named_by(command.operands)};
  if (command.name != "kvm") return node;
  for (const std::string& word : std::exchange(node.operands, {}).choices) {
    node.branches.push_back({word, node_name(word == "stat" ? "exits" : word), "perf kvm " + word});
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

Candidates candidates_for(const cli::Options::Option& option) {
  const Candidates named = named_by(option.value_name);
  return named.kind != Kind::Nothing ? named : listed_in(option.help);
}

}  // namespace kvmprof::manual
