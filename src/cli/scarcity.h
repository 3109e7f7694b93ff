// How the process as a whole meets its limits on memory and descriptors.
#pragma once

#include <optional>
#include <string>

namespace kvmprof::cli {

// Call it first. From then on a lack of memory throws std::bad_alloc with room left to unwind, and
// where nothing can catch that, ends the process with status 1 and a message.
void prepare_for_lack_of_memory();

// The sentence for remembered_shortage(), if there is one.
std::optional<std::string> describe_shortage();

}  // namespace kvmprof::cli
