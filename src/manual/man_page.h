#pragma once

#include <string>
#include <string_view>

#include "kvmprof/cli/command.h"

namespace kvmprof::manual {

// As in "kvmprof-guest-list".
std::string page_name(const cli::CommandInfo& command);

// `further_sections` is roff.
std::string program_page(std::string_view further_sections, std::string_view version);
std::string command_page(const cli::CommandInfo& command, std::string_view version);

}  // namespace kvmprof::manual
