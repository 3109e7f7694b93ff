// Stacks merged by their names, from the callers down.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/analysis/flame/stack_levels.h"
#include "kvmprof/analysis/samples/filter.h"
#include "kvmprof/base/address.h"

namespace kvmprof::analysis {

// What a box of a flame graph says. The texts are printable.
struct FlameLabel {
  enum class Kind : uint8_t { Root, Vm, Host, Level, Command, Function, Inlined, Unnamed };

  Kind kind = Kind::Root;
  std::string_view name;  // all unnamed code of a DSO goes by the DSO's name
  Name dso = nullptr;
  perfdata::CpuMode mode = perfdata::CpuMode::Unknown;
  bool waits = false;  // only beside running time

  // The name, with what tells its kind: "VM web1", "[libc.so.6]".
  std::string caption() const;
  // For other viewers, which merge by name: only unnamed code is marked.
  std::string frame_name() const { return kind == Kind::Unnamed ? caption() : std::string(name); }

  bool operator==(const FlameLabel&) const = default;
  uint64_t hash() const { return hash_of(std::hash<std::string_view>()(name), dso); }
};

struct FlameTree {
  static constexpr uint32_t kRoot = 0;

  // A node. Its parent always has a lower id.
  struct Edge {
    uint32_t parent;
    uint32_t label;

    bool operator==(const Edge&) const = default;
    uint64_t hash() const { return hash_of(uint64_t{parent} << 32 | label); }
    size_t parent_index() const { return parent; }
  };

  struct Families {
    std::vector<uint32_t> starts;
    std::vector<uint32_t> children;

    std::span<uint32_t> children_of(uint32_t node) {
      return std::span(children).subspan(starts[node], starts[node + 1] - starts[node]);
    }
  };

  FlameTree() { edges.intern({UINT32_MAX, labels.intern({.name = "all"})}); }

  Families families() const;

  Interner<FlameLabel, uint32_t> labels;
  Interner<Edge, uint32_t> edges;
};

// Grows a tree from the stacks of a finished store. Each method returns the node reached.
class StackPlacer {
 public:
  // Gets each label before the tree does. Without one, labels last as long as the store.
  using Rename = std::function<FlameLabel(FlameLabel)>;

  StackPlacer(FlameTree& tree, const Filter& filter, resolve::SymbolStore& store,
              Rename rename = {});

  uint32_t place_label(uint32_t base, const FlameLabel& label);
  // Leaves out the levels for which `key` has nothing. The labels get `place` as their DSO.
  uint32_t place_levels(uint32_t base, const StackLevels& levels, const SampleKey& key,
                        Name place = nullptr);
  uint32_t place_command(uint32_t base, Name comm, const resolve::RecordedVm* vm);
  // A sample without a stack has its own function there. A wait stands on a frame that says so.
  uint32_t place_code(uint32_t base, resolve::FrameId frame, resolve::StackId stack,
                      bool waits = false);

 private:
  // Where a stack ended when it last stood on `base`. Few stacks are seen on more than one.
  struct Placement {
    uint32_t base = UINT32_MAX;
    uint32_t node = UINT32_MAX;
  };

  uint32_t descend(uint32_t node, resolve::FrameId frame, bool waits);
  uint32_t intern(const FlameLabel& label);
  uint32_t label_id_of(resolve::FunctionId function, bool waits);
  FlameLabel label_of(resolve::FunctionId id);

  FlameTree& tree_;
  const Filter& filter_;
  resolve::SymbolStore& store_;
  const resolve::Stacks& stacks_;
  Rename rename_;
  // For running and for waiting, by frame; empty until needed.
  std::array<std::vector<Range<uint32_t>>, 2> label_ranges_;
  std::array<GrowingArray<uint32_t>, 2> function_labels_;  // likewise; zero until needed
  std::vector<uint32_t> frame_labels_;                     // outermost first
  std::vector<Placement> placements_;                      // by stack
  std::vector<resolve::StackId> unplaced_;
};

}  // namespace kvmprof::analysis
