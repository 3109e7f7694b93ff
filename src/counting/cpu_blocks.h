#pragma once

#include <string>
#include <vector>

#include "kvmprof/analysis/counts/count_table.h"

namespace kvmprof::counting {

struct CpuBlock {
  std::string label;  // such as "S0-D0-C3"
  std::vector<int> cpus;
};

// The CPUs by core, die, socket or node, each alone, or all together.
std::vector<CpuBlock> group_cpus(const std::vector<int>& cpus, analysis::Aggregation aggregation,
                                 const std::string& sysfs = "/sys");

}  // namespace kvmprof::counting
