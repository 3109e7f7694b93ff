#pragma once

#include "kvmprof/base/os/file.h"

namespace kvmprof::symbols {

// For a file that xz, zstd or gzip made, as distributions ship kernel modules: a nameless file with
// its contents, or none if it is damaged or too large. Any other file comes back as it is.
UniqueFd unpack_module(UniqueFd file);

}  // namespace kvmprof::symbols
