#pragma once

#include <optional>
#include <vector>

#include "kvmprof/analysis/table/histogram.h"

#include "table/parent_pattern.h"

namespace kvmprof::analysis {

enum class LocationId : uint32_t {};
enum class PathId : uint32_t { Empty = 0 };

// What a frame comes down to in one report.
struct PathNode {
  LocationId location{};
  CallId call{};
  resolve::FrameId frame{};  // one of those that it stands for
  bool selected = false;
  bool is_parent = false;

  bool operator==(const PathNode& other) const {
    return location == other.location && call == other.call && selected == other.selected;
  }
};

inline bool is_in_zoom(const SampleKey& origin, const HistogramSettings::Zoom& zoom) {
  const HistogramSettings::Zoom::GuestThread guest_thread{origin.vm, origin.guest_tid};
  return zoom.tid.value_or(origin.tid) == origin.tid &&
         zoom.guest_thread.value_or(guest_thread) == guest_thread &&
         zoom.vm.value_or(origin.vm) == origin.vm;
}

// Stacks differ by address, but a report sees only functions, so most of them turn out the same.
// A path is what is left of a stack then.
class Paths {
 public:
  // Only the profile's stacks get a path, so that no symbols are read for what was filtered out.
  Paths(const Profile& profile, const HistogramSettings& settings, Filter& filter,
        resolve::SymbolStore& store);

  // Of a sample's own frame.
  LocationId location_of(resolve::FrameId frame);
  bool is_in_zoom(resolve::FrameId frame) const;
  std::string_view name_of(CallId call) const;
  PathId path_of(resolve::StackId stack) const { return paths_[index_of(stack)]; }
  const Location& location(LocationId id) const { return locations_[id]; }
  // They stay where location() gave them.
  std::vector<Location> take_locations() && { return std::move(locations_).values(); }

  const std::vector<Call>& calls() const { return calls_.values(); }

  // Replaces `steps`, innermost first.
  void list_steps(PathId path, std::vector<PathNode>& steps) const;

 private:
  struct Top {
    PathId callers;
    PathNode step;

    bool operator==(const Top&) const = default;
    uint64_t hash() const {
      return hash_of(index_of(callers) << 32 | index_of(step.call), step.location);
    }
  };

  // Outermost first.
  std::span<const PathNode> steps_of(resolve::FrameId frame);
  LocationId location_of(resolve::FrameId frame, const resolve::InlineFrame& level);
  Name dso_of(resolve::FrameId frame) const;
  CallId call_of(resolve::FrameId frame, const resolve::InlineFrame& level);
  Position position_of(resolve::FrameId frame, const resolve::InlineFrame& level);

  const HistogramSettings& settings_;
  std::optional<ParentPattern> parent_pattern_;
  bool needs_calls_;
  bool needs_names_;
  resolve::Lines lines_;
  Filter& filter_;
  resolve::SymbolStore& store_;
  Interner<Location, LocationId> locations_;
  Interner<Top, PathId> tops_;
  Interner<Call, CallId> calls_;
  std::vector<std::optional<LocationId>> own_locations_;  // by frame
  std::vector<Range<uint32_t>> step_ranges_;              // by frame, while paths are made
  std::vector<PathNode> steps_;
  std::vector<PathId> paths_;  // by stack
};

}  // namespace kvmprof::analysis
