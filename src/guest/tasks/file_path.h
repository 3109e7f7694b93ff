#pragma once

#include <string>

#include "tasks/executable_vmas.h"

namespace kvmprof::guest {

// As /proc/PID/maps has it, but from the root of the file's mount namespace, whatever the root of
// the process is. Empty when it cannot be read.
std::string read_file_path(StructReader& reader, const MappedFileLayout& layout,
                           const OpenFile& file);

}  // namespace kvmprof::guest
