// What may follow what on a command line, for the shells' completion.
#pragma once

#include <string>
#include <vector>

#include "kvmprof/cli/parse/options.h"

namespace kvmprof::manual {

// The program, a command, or a word such as "guest" that begins several.
struct CommandNode {
  struct Branch {
    std::string word;
    std::string target;  // the name of a node
    std::string summary;
  };

  std::string name;  // as in "kvmprof_guest_list"
  std::vector<cli::Options::Option> options;
  std::vector<Branch> branches;
  cli::Completion operands = cli::Completion::Nothing;
  ChoiceNames operand_choices;
};

std::vector<CommandNode> command_tree();

// What follows the fixed part of each shell's script.
std::string bash_tables(std::span<const CommandNode> tree);
std::string zsh_functions(std::span<const CommandNode> tree);

}  // namespace kvmprof::manual
