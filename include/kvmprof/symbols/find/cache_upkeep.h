// Listing and removing what a BuildIdCache holds.
#pragma once

#include <string>
#include <vector>

#include "kvmprof/base/build_id.h"

namespace kvmprof::symbols {

struct CacheEntry {
  BuildId build_id;
  std::string name;  // a path, "[kernel.kallsyms]" or "[vdso]"; empty if its link leads astray
};

// One for each link, in the order of the build ids.
std::vector<CacheEntry> list_cache(const std::string& directory);
// Each build that is kept under this path, with or without a link to it.
std::vector<CacheEntry> list_builds_of(const std::string& directory, const std::string& path);

// Removes the entry's folder, the link to that, and the folders above them that are then empty. No
// link is followed on the way, so nothing outside the cache is touched. False, with errno set, on
// failure.
bool remove_from_cache(const std::string& directory, const CacheEntry& entry);

}  // namespace kvmprof::symbols
