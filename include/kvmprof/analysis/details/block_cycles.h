// The cycles that a CPU counted from each branch to the next.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kvmprof/analysis/samples/filter.h"
#include "kvmprof/analysis/samples/name_coverage.h"

namespace kvmprof::analysis {

// Straight code that ends in a branch. It holds names rather than ids, to be compared across files.
struct BasicBlock {
  uint64_t average() const { return cycles / runs; }

  std::string dso;
  std::string stable_dso;  // as `diff` names it
  std::string symbol;      // with its level, as in "[.] main"
  uint64_t start = 0;      // in the function: the earliest place at which the block was entered
  uint64_t end = 0;
  std::string range;  // "[a.c:3 -> a.c:7]", or the two offsets
  uint64_t cycles = 0;
  uint64_t runs = 0;
};

struct BlockTable {
  size_t event = 0;
  uint64_t branches = 0;
  uint64_t cycles = 0;             // also of the code that has no name, and so no blocks
  std::vector<BasicBlock> blocks;  // those with the most cycles first
};

class BlockCycles : public resolve::SampleSink {
 public:
  // Fails for a recording without branches.
  explicit BlockCycles(Filter& filter);

  void on_sample(const resolve::ResolvedSample& sample) override;
  std::optional<resolve::Focus> focus() override { return filter_.focus(); }

  // One for each event.
  std::vector<BlockTable> tables() const;
  // Tells of code without names, and of a CPU that counted no cycles.
  void note_gaps(Diagnostics& diagnostics) const;

 private:
  struct Runs {
    resolve::FrameId end{};
    std::optional<resolve::FrameId> start;
    uint64_t cycles = 0;
    uint64_t count = 0;
  };
  struct EventBlocks {
    uint64_t branches = 0;
    uint64_t cycles = 0;
    std::map<std::pair<resolve::FunctionId, uint64_t>, Runs> by_end;
  };

  BasicBlock name(const Runs& runs) const;

  Filter& filter_;
  resolve::SymbolStore& store_;
  std::vector<EventBlocks> events_;
  NameCoverage coverage_;
};

}  // namespace kvmprof::analysis
