#pragma once

#include <memory>
#include <string>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/perfdata/read/record_source.h"
#include "kvmprof/perfdata/read/verbatim.h"

namespace kvmprof::perfdata {

// Reads a recording in file, pipe or directory form; "-" is standard input. Deferred stacks are
// joined to their samples. Memory follows the number of CPUs; in a pipe or a compressed file, the
// size of a round. Fails, saying what the file seems to be, for anything that is no recording.
std::unique_ptr<RecordSource> open_recording(const std::string& path, Diagnostics& diagnostics,
                                             const ReadSettings& settings = {});
// The same for a file that is open, and that messages call `name`.
std::unique_ptr<RecordSource> open_recording(UniqueFd file, const std::string& name,
                                             Diagnostics& diagnostics,
                                             const ReadSettings& settings = {});

}  // namespace kvmprof::perfdata
