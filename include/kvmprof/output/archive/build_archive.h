#pragma once

#include <span>
#include <string>
#include <vector>

#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::output {

struct ArchiveSummary {
  size_t builds = 0;  // no archive is made of none
  uint64_t size = 0;
};

// Writes a .tar.bz2 that has the files of each build where a build-id cache has them.
ArchiveSummary write_build_archive(const std::string& path,
                                   std::span<const resolve::Dso* const> sampled,
                                   std::span<const perfdata::BuildIdEntry> listed,
                                   const symbols::SearchPaths& paths, Diagnostics& diagnostics);

// Writes a bundle: those files, the host's that have no build id, and the file `recording`.
ArchiveSummary write_bundle(const std::string& path, const std::string& recording,
                            std::vector<const resolve::Dso*> sampled,
                            std::span<const perfdata::BuildIdEntry> listed,
                            const symbols::SearchPaths& paths, Diagnostics& diagnostics);

}  // namespace kvmprof::output
