// What the help, the man pages and the shells' completion are made from.
#pragma once

#include <string>
#include <vector>

#include "kvmprof/cli/command.h"

namespace kvmprof::cli {

struct Usage {
  CommandInfo command;
  std::vector<Options::Option> options;  // without their handlers
};

// The program itself, as a command with an empty name.
Usage program_usage();
Usage usage_of(const CommandInfo& command);

// As in "-F, --freq N".
std::string option_synopsis(const Options::Option& option);

}  // namespace kvmprof::cli
