#pragma once

#include <span>

#include "kvmprof/cli/parse/usage.h"

namespace kvmprof::cli {

void print_overview(TextBuffer& out);
// For a word such as "guest", which only begins the names of `commands`.
void print_group_help(std::string_view word, std::span<const CommandInfo> commands,
                      TextBuffer& out);
void print_command_help(const CommandInfo& command, TextBuffer& out);

}  // namespace kvmprof::cli
