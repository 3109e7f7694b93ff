// What a flame graph's files say of a label.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/analysis/flame/flame_tree.h"

namespace kvmprof::output {

// False for the rows that only sort stacks: machines, levels and commands.
bool is_code(const analysis::FlameLabel& label);

// Runtimes put a source file's path into a function's name. Only its last part is kept.
std::string without_folders(std::string_view name);

// The caption, fit for a file that gets passed around.
std::string shared_caption(const analysis::FlameLabel& label);

// For each label, the first that stands for the same function on any machine and in any process.
std::vector<uint32_t> find_peers(const analysis::FlameTree& tree);

}  // namespace kvmprof::output
