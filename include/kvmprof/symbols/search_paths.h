#pragma once

#include <string>

namespace kvmprof {

// Where symbols are looked for.
struct SearchPaths {
  std::string buildid_dir;
  std::string symfs;  // stands for "/" when set
  std::string debug_dir = "/usr/lib/debug";
};

}  // namespace kvmprof
