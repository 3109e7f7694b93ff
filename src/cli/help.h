#pragma once

#include <string>

#include "kvmprof/cli/command.h"

namespace kvmprof {

// As in "-F, --freq N".
std::string option_synopsis(const Options::Option& option);

void print_overview(const Options& global_options, TextBuffer& out);
void print_command_help(const CommandInfo& command, const Options& options, TextBuffer& out);

}  // namespace kvmprof
