// A bundle is a .tar.zst with a recording first, and then the files that it needs, where --symfs
// would look for them.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::output {

inline constexpr std::string_view kBundledRecording = "perf.data";
inline constexpr std::string_view kBundledCache = ".debug/";

// Reads from the file's position, which must be its start.
bool is_bundle(int fd);

// As perfdata::open_recording(), but `path` may be a bundle. Its other files then join `paths`,
// unless that is null.
std::unique_ptr<perfdata::RecordSource> open_recording_or_bundle(
    const std::string& path, symbols::SearchPaths* paths, Diagnostics& diagnostics,
    const perfdata::ReadSettings& settings = {});

// The same, but a pipe is first saved to a temporary file, so that it can be read again.
std::unique_ptr<perfdata::RecordSource> open_for_several_passes(
    const std::string& path, symbols::SearchPaths* paths, Diagnostics& diagnostics,
    const perfdata::ReadSettings& settings);

}  // namespace kvmprof::output
