// Each gives what follows the fixed part of its shell's script.
#pragma once

#include <span>
#include <string>

#include "command_tree.h"

namespace kvmprof::manual {

std::string bash_tables(std::span<const CommandNode> tree);
std::string zsh_functions(std::span<const CommandNode> tree);

}  // namespace kvmprof::manual
