#pragma once

#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/perfdata/format/branch_flags.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::resolve {

// Reads the user stacks that `--call-graph lbr` has the CPU keep: its latest 16 or 32 open calls.
class LbrStacks {
 public:
  // With `stitches`, a stack is continued from the thread's last one where the two overlap.
  LbrStacks(const perfdata::Metadata& metadata, bool stitches, size_t max_depth);

  // Innermost first, until the next call. Empty when the sample has no such stack.
  std::span<const uint64_t> read(const perfdata::Sample& sample, const perfdata::Attr& attr);

 private:
  struct OpenCalls {
    uint64_t latest_register = 0;
    size_t recorded = 0;  // the rest were stitched on
    std::vector<perfdata::Branch> calls;
  };

  void stitch(OpenCalls& present, const OpenCalls& earlier) const;

  uint64_t registers_ = 0;  // in the CPU's ring; zero when nothing is stitched
  size_t max_depth_;
  absl::flat_hash_map<int32_t, OpenCalls> last_by_thread_;
  std::vector<uint64_t> addresses_;
};

}  // namespace kvmprof::resolve
