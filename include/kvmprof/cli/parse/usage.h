// The help, and the facts from which the man pages and the shells' completion are made too.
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

void print_overview(TextBuffer& out);
// For a word such as "guest", which only begins the names of `commands`.
void print_group_help(std::string_view word, std::span<const CommandInfo> commands,
                      TextBuffer& out);
void print_command_help(const CommandInfo& command, TextBuffer& out);

}  // namespace kvmprof::cli
