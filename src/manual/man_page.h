#pragma once

#include <string>
#include <string_view>

#include "kvmprof/cli/command.h"

namespace kvmprof {

// As in "kvmprof-guest-list".
std::string page_name(const CommandInfo& command);

// `further_sections` is roff.
std::string program_page(std::string_view further_sections, std::string_view version);
std::string command_page(const CommandInfo& command, std::string_view version);

}  // namespace kvmprof
