// All stacks of a selection as one tree, from the callers down.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kvmprof/analysis/histogram.h"
#include "kvmprof/base/address.h"

namespace kvmprof {

// Its texts are printable and last as long as the session.
struct FlameLabel {
  enum class Kind : uint8_t { Root, Vm, Command, Function, Inlined, Unnamed };

  Kind kind = Kind::Root;
  std::string_view name;  // all unnamed code of a DSO goes by the DSO's name
  Name dso = nullptr;
  CpuMode mode = CpuMode::Unknown;

  bool operator==(const FlameLabel&) const = default;
  uint64_t hash() const { return hash_of(std::hash<std::string_view>()(name), dso); }
};

struct FlameNode {
  uint32_t label = 0;
  uint32_t parent = 0;
  uint32_t depth = 0;
  Range<uint32_t> children;
  uint64_t start = 0;  // the period that lies to its left
  Tally total;
  uint64_t own_period = 0;
};

// Under the root come the VM of a guest's sample, the command if the profile has kept it, and the
// stack. A sample without a stack has its own function there.
struct FlameGraph {
  std::vector<FlameLabel> labels;
  // The root, and then level by level from left to right. Of siblings the heaviest is first.
  std::vector<FlameNode> nodes;

  // Of the samples that pass through any node whose label is marked, each counted once.
  uint64_t period_through(const std::vector<bool>& marked_labels) const;
};

// Of the samples of `event` that count for any of `rows`, which build_tables() has made from the
// same profile and settings.
FlameGraph build_flame_graph(const Profile& profile, const HistogramSettings& settings,
                             size_t event, std::span<const Row* const> rows, Filter& filter,
                             Session& session);
// Of all selected samples of `event`.
FlameGraph build_flame_graph(const Profile& profile, size_t event, const Filter& filter,
                             Session& session);

}  // namespace kvmprof
