// The stacks of all events over time, and those of a recording to compare with, in one tree.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kvmprof/analysis/flame/flame_tree.h"
#include "kvmprof/analysis/samples/sample_selection.h"

namespace kvmprof::analysis {

// Under the root come the machine, any levels, the command and the stack.
class FlameTimeline {
 public:
  static constexpr uint32_t kMostSlices = 256;

  // The samples of one event and slice of time whose stack ends at the node.
  struct Cell {
    uint32_t node;
    uint16_t event;
    uint16_t slice;
    Counts counts;
  };

  struct SampledEvent {
    std::string name;  // printable
    Counts total;
    Counts base_total;  // nothing when it is not compared
  };

  // Reads both selections to their end. `base` may be null.
  FlameTimeline(SampleSelection& samples, SampleSelection* base, StackLevels levels = {});

  const FlameTree& tree() const { return tree_; }
  // Then there is one event, whose periods are nanoseconds of running and waiting.
  bool is_wall_clock() const { return is_wall_clock_; }
  // The events that have samples.
  const std::vector<SampledEvent>& events() const { return events_; }
  // In the order of node, event and slice.
  const std::vector<Cell>& cells() const { return cells_; }
  // When the first slice begins, by the recording's clock.
  uint64_t start_nanoseconds() const { return start_nanoseconds_; }
  uint16_t slice_count() const { return slice_count_; }
  uint64_t slice_nanoseconds() const { return slice_nanoseconds_; }
  // All of the base is in one slice, after the others.
  bool is_of_base(const Cell& cell) const { return cell.slice == slice_count_; }

 private:
  class SlicedSamples;

  void add_recording(SampleSelection& samples);
  void add_base(SampleSelection& base);
  std::vector<uint32_t> place(const SlicedSamples& sliced, SampleSelection& samples);
  FlameLabel adopt(FlameLabel label, resolve::SymbolStore& store);
  void merge_cells();

  bool compares_;
  bool is_wall_clock_;
  StackLevels levels_;
  NamePool names_;
  FlameTree tree_;
  std::vector<SampledEvent> events_;
  std::vector<Cell> cells_;
  uint64_t start_nanoseconds_ = 0;
  uint16_t slice_count_ = 1;
  uint64_t slice_nanoseconds_ = 0;
};

}  // namespace kvmprof::analysis
