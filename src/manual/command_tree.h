// What may follow what on a command line, for the shells' completion.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kvmprof/cli/parse/options.h"

namespace kvmprof::manual {

// What a shell can offer for an option's value or for an operand.
struct Candidates {
  enum class Kind : uint8_t { Nothing, Choice, File, Directory, Vm, Event, User, Program };

  Kind kind = Kind::Nothing;
  std::vector<std::string> choices;
};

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
  Candidates operands;
};

std::vector<CommandNode> command_tree();

// Goes by the name of the value: FILE, DIR, VM, EVENTS, USER or "a|b|c". Failing that, by a help
// text that ends in ": a, b or c".
Candidates candidates_for(const cli::Options::Option& option);

}  // namespace kvmprof::manual
