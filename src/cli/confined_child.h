#pragma once

#include <functional>
#include <string>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::cli {

struct ParsedInput {
  int vmm = 0;    // whose memory the child may read
  int file = -1;  // which stays open
};

// Runs `parse` in a child process that can do little but read, and gives what it
// printed. What it counts or throws comes out here. This process stays free to start a pager.
std::string run_confined(ParsedInput input, Diagnostics& diagnostics,
                         const std::function<void(TextBuffer&, Diagnostics&)>& parse);

}  // namespace kvmprof::cli
