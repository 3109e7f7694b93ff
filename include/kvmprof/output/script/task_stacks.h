#pragma once

#include <span>

#include "kvmprof/analysis/samples/task_groups.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

// Each group's state, its tasks by name, and its stack as `script` prints one.
void print_task_stacks(std::span<const analysis::TaskGroup> groups, resolve::SymbolStore& store,
                       TextBuffer& out);

}  // namespace kvmprof::output
