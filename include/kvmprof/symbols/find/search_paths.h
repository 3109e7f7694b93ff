#pragma once

#include <memory>
#include <string>

#include "kvmprof/base/os/file.h"
#include "kvmprof/symbols/find/bundled_files.h"

namespace kvmprof::symbols {

// Where symbols are looked for.
struct SearchPaths {
  std::string buildid_dir;
  std::string symfs;  // stands for "/" when set
  std::string debug_dir = "/usr/lib/debug";
  std::shared_ptr<const BundledFiles> bundle;  // goes before all else

  // A regular file of the profiled machine. No link leads out of `symfs`.
  UniqueFd open(const std::string& path) const {
    if (UniqueFd fd = bundle ? bundle->open(path) : UniqueFd()) return fd;
    return symfs.empty() ? open_regular_file(path) : open_regular_file_in(symfs, path);
  }

  // As in perf, `symfs` brings its own build-id cache.
  std::string cache_directory() const { return symfs.empty() ? buildid_dir : symfs + "/.debug"; }
};

}  // namespace kvmprof::symbols
