#pragma once

#include <optional>

#include "kvmprof/base/bytes.h"

namespace kvmprof::guest {

// The excerpt of a guest's file that is at hand, and so has no holes. Nothing for a file that is
// not ELF, or whose tables are too large for an excerpt.
std::optional<ByteBuffer> excerpt_of_whole_file(int fd);

}  // namespace kvmprof::guest
