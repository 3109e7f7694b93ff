#pragma once

#include <optional>
#include <vector>

#include "kvmprof/analysis/histogram.h"

namespace kvmprof {

enum class LocationId : uint32_t {};
enum class PathId : uint32_t { Empty = 0 };

// What a frame comes down to in one report.
struct Step {
  LocationId location{};
  FunctionId call{};  // in the call graph
  bool selected = false;

  bool operator==(const Step&) const = default;
};

// Stacks differ by address, but a report sees only functions, so most of them turn out the same.
// A path is what is left of a stack then.
class Paths {
 public:
  Paths(const HistogramSettings& settings, Filter& filter, Session& session);

  LocationId location_of(FrameId frame) { return step_of(frame).location; }
  PathId path_of(StackId stack) const { return paths_[index_of(stack)]; }
  const Location& location(LocationId id) const { return locations_[id]; }

  // Replaces `steps`, innermost first.
  void list_steps(PathId path, std::vector<Step>& steps) const;

 private:
  struct Top {
    PathId callers;
    Step step;

    bool operator==(const Top&) const = default;
    uint64_t hash() const {
      return hash_of(index_of(callers) << 32 | index_of(step.call), step.location);
    }
  };

  Step step_of(FrameId frame);

  bool by_dso_;
  bool by_symbol_;
  bool has_graph_;
  Filter& filter_;
  Session& session_;
  Interner<Location, LocationId> locations_;
  Interner<Top, PathId> tops_;
  std::vector<std::optional<Step>> steps_;  // by frame
  std::vector<PathId> paths_;               // by stack
};

}  // namespace kvmprof
