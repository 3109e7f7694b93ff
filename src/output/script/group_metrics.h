#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "kvmprof/analysis/counts/count_table.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::output {

// The field "metric": what `stat` would derive from the counts that one sample read of its group.
class GroupMetrics {
 public:
  explicit GroupMetrics(const perfdata::Metadata& metadata) : metadata_(metadata) {}

  // Takes the members in turn, and with the last gives figures such as "   1.20  insn per cycle".
  std::vector<std::string> add(const resolve::ResolvedSample& sample);

 private:
  const perfdata::Metadata& metadata_;
  analysis::CountBlock counts_;
  std::pair<int32_t, uint64_t> reading_;  // the tid and the time of those counts
};

}  // namespace kvmprof::output
