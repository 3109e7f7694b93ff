#pragma once

#include <span>
#include <string>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::record {

// Fills the build-id cache with what the servers in $DEBUGINFOD_URLS have for the host's programs
// and libraries among `files`.
void cache_debug_files(std::span<const perfdata::BuildIdEntry> files, const std::string& directory,
                       Diagnostics& diagnostics);

// Copies a vmlinux to the build-id cache. Fails unless it is that of the running kernel.
void cache_vmlinux(const std::string& path, const std::string& directory);

}  // namespace kvmprof::record
