#pragma once

#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

#include "kvmprof/analysis/samples/name_pattern.h"
#include "kvmprof/analysis/table/histogram.h"

namespace kvmprof::analysis {

enum class LocationId : uint32_t {};
enum class PathId : uint32_t { Empty = 0 };

// What a function in a frame comes down to in one report.
struct PathNode {
  LocationId location{};
  uint32_t look = 0;  // the same for the nodes that a call graph shows alike
  bool selected = false;
  bool is_parent = false;

  bool operator==(const PathNode&) const = default;
  uint64_t hash() const { return hash_of(index_of(location) << 32 | look); }
};

// What the rows and stacks of tables point into.
struct PathStorage {
  Interner<Location, LocationId> locations;
  std::pmr::monotonic_buffer_resource paths;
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
  const std::shared_ptr<PathStorage>& storage() const { return storage_; }

  // Of a sample's own frame.
  LocationId location_of(resolve::FrameId frame);
  bool is_in_zoom(resolve::FrameId frame) const;
  // The same for all parents of one name.
  resolve::FunctionId parent_function(const PathNode& parent) const;
  // The reference lasts until the next location is added.
  const Location& location(LocationId id) const { return storage_->locations[id]; }
  LocationId id_of(const Location& location) { return storage_->locations.intern(location); }

  PathId path_of(resolve::StackId stack);
  // In the order of the call graph.
  std::span<const CallId> calls_on(PathId path) const { return paths_[path].calls(); }
  const PathNode& node(CallId call) const { return nodes_[call]; }
  // The frame of `stack` that became the call at `index` of its path.
  resolve::FrameId frame_behind(resolve::StackId stack, size_t index, size_t path_size) const;
  DistinctCalls distinct_calls() const;

 private:
  struct Path {
    const CallId* first = nullptr;
    uint32_t size = 0;
    uint32_t checksum = 0;

    std::span<const CallId> calls() const { return {first, size}; }
    bool operator==(const Path& other) const;
    uint64_t hash() const { return hash_of(checksum); }
  };

  void add_nodes(resolve::FrameId frame);
  // Innermost first.
  std::span<const CallId> calls_in(resolve::FrameId frame) const;
  LocationId location_of(resolve::FrameId frame, const resolve::InlineFrame& level);
  resolve::Lines lines() const;
  bool is_parent(resolve::FunctionId function);
  Name dso_of(resolve::FrameId frame) const;
  uint32_t look_of(resolve::FrameId frame, const resolve::InlineFrame& level);
  Position position_of(resolve::FrameId frame, const resolve::InlineFrame& level);

  const Profile& profile_;
  const HistogramSettings& settings_;
  std::optional<NamePattern> parent_pattern_;
  std::map<std::string_view, resolve::FunctionId> parents_;  // by name
  bool needs_calls_;
  Naming naming_;
  Filter& filter_;
  resolve::SymbolStore& store_;
  std::shared_ptr<PathStorage> storage_ = std::make_shared<PathStorage>();
  Interner<Call, uint32_t> looks_;
  Interner<PathNode, CallId> nodes_;
  Interner<Path, PathId> paths_;
  std::vector<std::optional<LocationId>> own_locations_;  // by frame
  GrowingArray<Range<uint32_t>> call_ranges_;             // by frame, in frame_calls_
  std::vector<CallId> frame_calls_;
  std::vector<CallId> path_;  // under construction
};

}  // namespace kvmprof::analysis
