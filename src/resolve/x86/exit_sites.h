#pragma once

#include <optional>
#include <vector>

#include "kvmprof/perfdata/tracepoints/tracepoints.h"

namespace kvmprof::resolve {

// Makes each kvm_exit a sample of the guest, at the instruction where it left.
class ExitSites {
 public:
  ExitSites() = default;
  explicit ExitSites(const perfdata::Metadata& metadata);

  // False for a sample of any other event, which stays as it is.
  bool move_into_guest(size_t event, perfdata::Sample& sample) const;

 private:
  std::vector<std::optional<perfdata::TracepointField>> addresses_;  // by event
};

}  // namespace kvmprof::resolve
