#pragma once

#include <map>
#include <optional>
#include <vector>

#include "kvmprof/analysis/samples/name_pattern.h"
#include "kvmprof/analysis/table/histogram.h"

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

// Stacks differ by address, but a report sees only functions, so most of them turn out the same.
// A path is what is left of a stack then.
class Paths {
 public:
  // Only the profile's stacks get a path, so that no symbols are read for what was filtered out.
  Paths(const Profile& profile, const HistogramSettings& settings, Filter& filter,
        resolve::SymbolStore& store);

  const Profile& profile() const { return profile_; }
  const HistogramSettings& settings() const { return settings_; }
  resolve::SymbolStore& store() const { return store_; }

  // Of a sample's own frame.
  LocationId location_of(resolve::FrameId frame);
  bool is_in_zoom(resolve::FrameId frame) const;
  // The same for all parents of one name.
  resolve::FunctionId parent_function(const PathNode& parent) const;
  PathId path_of(resolve::StackId stack) const { return paths_[index_of(stack)]; }
  const Location& location(LocationId id) const { return locations_[id]; }
  LocationId id_of(const Location& location) { return locations_.intern(location); }
  // The locations stay where location() gave them.
  std::vector<Location> take_locations() && { return std::move(locations_).values(); }

  const std::vector<Call>& calls() const { return calls_.values(); }

  // Replaces `nodes`, in the order of the call graph.
  void list_nodes(PathId path, std::vector<PathNode>& nodes) const;

 private:
  struct Top {
    PathId callers;
    PathNode node;

    bool operator==(const Top&) const = default;
    uint64_t hash() const {
      return hash_of(index_of(callers) << 32 | index_of(node.call), node.location);
    }
  };

  // Outermost first.
  std::span<const PathNode> nodes_of(resolve::FrameId frame);
  LocationId location_of(resolve::FrameId frame, const resolve::InlineFrame& level);
  resolve::Lines lines() const;
  bool is_parent(resolve::FunctionId function);
  Name dso_of(resolve::FrameId frame) const;
  CallId call_of(resolve::FrameId frame, const resolve::InlineFrame& level);
  Position position_of(resolve::FrameId frame, const resolve::InlineFrame& level);

  const Profile& profile_;
  const HistogramSettings& settings_;
  std::optional<NamePattern> parent_pattern_;
  std::map<std::string_view, resolve::FunctionId> parents_;  // by name
  bool needs_calls_;
  Naming naming_;
  Filter& filter_;
  resolve::SymbolStore& store_;
  Interner<Location, LocationId> locations_;
  Interner<Top, PathId> tops_;
  Interner<Call, CallId> calls_;
  std::vector<std::optional<LocationId>> own_locations_;  // by frame
  std::vector<Range<uint32_t>> node_ranges_;              // by frame, while paths are made
  std::vector<PathNode> nodes_;
  std::vector<PathId> paths_;  // by stack
};

}  // namespace kvmprof::analysis
