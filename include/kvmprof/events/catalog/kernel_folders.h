#pragma once

#include <string>

namespace kvmprof::events {

// Where the kernel describes its events.
struct KernelFolders {
  std::string sysfs = "/sys";
  std::string tracefs;  // empty: wherever it is mounted, mounting it if need be
};

}  // namespace kvmprof::events
