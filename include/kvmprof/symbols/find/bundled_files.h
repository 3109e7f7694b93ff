#pragma once

#include <map>
#include <string>

#include "kvmprof/base/os/file.h"

namespace kvmprof::symbols {

// Files that came with one recording, and serve only that. None has a name in any folder.
struct BundledFiles {
  // A descriptor of its own, or none.
  UniqueFd open(const std::string& key) const {
    const auto found = files.find(key);
    return found == files.end() ? UniqueFd() : open_regular_file(path_of_fd(found->second.get()));
  }

  // By "BUILD_ID/KIND", as in a build-id cache, or by their path if they have no build id.
  std::map<std::string, UniqueFd> files;
};

}  // namespace kvmprof::symbols
