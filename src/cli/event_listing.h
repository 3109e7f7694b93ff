#pragma once

#include <string>

#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::cli {

// What `evlist` shows, be it the command or the word of --control.
struct EventListing {
  std::string of(const perfdata::Metadata& metadata) const;

  bool frequency = false;
  bool verbose = false;
  bool groups = false;
  bool trace_fields = false;
};

}  // namespace kvmprof::cli
