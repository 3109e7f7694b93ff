#pragma once

#include <cstddef>
#include <string>

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::disks {

// Fails, naming the package, when libguestfs is not installed.
void require_libguestfs();

// Adds to a recording that was just finished the whole excerpts of its guests' files, from the
// disks that it notes, and gives their number. After a failure the file is as it was.
size_t complete_from_disks(const std::string& recording, Diagnostics& diagnostics);

}  // namespace kvmprof::disks
