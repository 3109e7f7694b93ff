#pragma once

#include <string_view>

namespace kvmprof::perfdata {

// For Metadata::arch. A recording that does not say is taken to be from a machine like this one.
inline bool is_x86(std::string_view arch) {
  return arch.empty() || arch == "amd64" || arch.starts_with("x86") ||
         (arch.starts_with('i') && arch.ends_with("86"));
}

}  // namespace kvmprof::perfdata
