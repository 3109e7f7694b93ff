#include "kvmprof/analysis/flame_graph.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <tuple>

#include "row_selection.h"

namespace kvmprof {
namespace {

using Kind = FlameLabel::Kind;

constexpr uint32_t kRoot = 0;
constexpr uint32_t kNoNode = UINT32_MAX;

class FlameBuilder {
 public:
  FlameBuilder(const Filter& filter, Session& session)
      : filter_(filter),
        session_(session),
        stacks_(session.stacks()),
        label_ranges_(stacks_.frames.size()),
        placements_(stacks_.tops.size()) {
    child(kNoNode, labels_.intern({.name = "all"}));
  }

  void add(const Origin& origin, const Profile::Entry& entry, const Tally& tally) {
    const uint32_t base = base_of(origin);
    const uint32_t node =
        entry.stack == StackId::Empty ? descend(base, entry.frame) : place(base, entry.stack);
    own_[node] += tally;
  }

  FlameGraph finish() const {
    std::vector<Tally> totals = own_;
    for (auto node = static_cast<uint32_t>(totals.size() - 1); node != kRoot; --node) {
      totals[edges_[node].parent] += totals[node];
    }
    const Families families = group_by_parent(totals);

    FlameGraph graph{.labels = labels_.values()};
    graph.nodes.reserve(totals.size());
    graph.nodes.push_back({.total = totals[kRoot]});
    std::vector<uint32_t> sources = {kRoot};
    for (uint32_t index = 0; index < sources.size(); ++index) {
      FlameNode& parent = graph.nodes[index];
      uint64_t start = parent.start;
      parent.children.start = static_cast<uint32_t>(sources.size());
      for (const uint32_t source : families.children_of(sources[index])) {
        sources.push_back(source);
        graph.nodes.push_back({.label = edges_[source].label,
                               .parent = index,
                               .depth = parent.depth + 1,
                               .start = start,
                               .total = totals[source],
                               .own_period = own_[source].period});
        start += totals[source].period;
      }
      parent.children.end = static_cast<uint32_t>(sources.size());
    }
    return graph;
  }

 private:
  // A node while the tree grows. Its parent always has a lower id.
  struct Edge {
    uint32_t parent;
    uint32_t label;

    bool operator==(const Edge&) const = default;
    uint64_t hash() const { return hash_of(uint64_t{parent} << 32 | label); }
  };

  // Where a stack ended when it last stood on `base`. Few stacks are seen on more than one.
  struct Placement {
    uint32_t base = kNoNode;
    uint32_t node = kNoNode;
  };

  struct Families {
    std::vector<uint32_t> starts;
    std::vector<uint32_t> children;

    std::span<uint32_t const> children_of(uint32_t node) const {
      return std::span(children).subspan(starts[node], starts[node + 1] - starts[node]);
    }
  };

  uint32_t child(uint32_t parent, uint32_t label) {
    const uint32_t node = edges_.intern({parent, label});
    if (node == own_.size()) own_.emplace_back();
    return node;
  }

  uint32_t base_of(const Origin& origin) {
    uint32_t node = kRoot;
    if (origin.vm) node = child(node, labels_.intern({Kind::Vm, origin.vm->label}));
    if (!origin.comm) return node;
    const Name comm = origin.vm ? origin.comm : session_.comm_history().in_hindsight(origin.comm);
    return child(node, labels_.intern({Kind::Command, *comm}));
  }

  uint32_t place(uint32_t base, StackId stack) {
    for (; stack != StackId::Empty && placements_[index_of(stack)].base != base;
         stack = stacks_.tops[stack].callers) {
      unplaced_.push_back(stack);
    }
    uint32_t node = stack == StackId::Empty ? base : placements_[index_of(stack)].node;
    for (; !unplaced_.empty(); unplaced_.pop_back()) {
      node = descend(node, stacks_.tops[unplaced_.back()].frame);
      placements_[index_of(unplaced_.back())] = {base, node};
    }
    return node;
  }

  uint32_t descend(uint32_t node, FrameId frame) {
    if (filter_.hides(frame)) return node;
    Range<uint32_t>& range = label_ranges_[index_of(frame)];
    if (range.empty()) {
      range.start = static_cast<uint32_t>(frame_labels_.size());
      const std::vector<Level> levels = session_.symbolizer().levels(frame, Lines::Skip);
      for (const Level& level : levels | std::views::reverse) {
        frame_labels_.push_back(labels_.intern(label_of(level.function)));
      }
      range.end = static_cast<uint32_t>(frame_labels_.size());
    }
    for (const uint32_t label : std::span(frame_labels_).subspan(range.start, range.size())) {
      node = child(node, label);
    }
    return node;
  }

  FlameLabel label_of(FunctionId id) {
    Symbolizer& symbolizer = session_.symbolizer();
    const Function& function = symbolizer.function(id);
    if (function.symbol.empty()) {
      return {Kind::Unnamed, function.dso ? std::string_view(*function.dso) : "[unknown]",
              function.dso, function.mode};
    }
    return {function.inlined ? Kind::Inlined : Kind::Function, symbolizer.name(id), function.dso,
            function.mode};
  }

  Families group_by_parent(const std::vector<Tally>& totals) const {
    const auto count = static_cast<uint32_t>(totals.size());
    Families families{std::vector<uint32_t>(count + 1), std::vector<uint32_t>(count - 1)};
    for (uint32_t node = 1; node < count; ++node) ++families.starts[edges_[node].parent];
    std::partial_sum(families.starts.begin(), families.starts.end(), families.starts.begin());
    for (uint32_t node = count - 1; node != kRoot; --node) {
      families.children[--families.starts[edges_[node].parent]] = node;
    }
    const auto rank = [&](uint32_t node) {
      return std::tuple(~totals[node].period, labels_[edges_[node].label].name, node);
    };
    for (uint32_t node = 0; node < count; ++node) {
      const auto all = families.children.begin();
      std::ranges::sort(all + families.starts[node], all + families.starts[node + 1], {}, rank);
    }
    return families;
  }

  const Filter& filter_;
  Session& session_;
  const Stacks& stacks_;
  Interner<FlameLabel, uint32_t> labels_;
  Interner<Edge, uint32_t> edges_;
  std::vector<Tally> own_;                     // by node
  std::vector<Range<uint32_t>> label_ranges_;  // by frame; empty until needed
  std::vector<uint32_t> frame_labels_;         // outermost first
  std::vector<Placement> placements_;          // by stack
  std::vector<StackId> unplaced_;
};

}  // namespace

uint64_t FlameGraph::period_through(const std::vector<bool>& marked_labels) const {
  uint64_t period = 0;
  std::vector<bool> counted(nodes.size());
  for (size_t index = 0; index < nodes.size(); ++index) {
    const FlameNode& node = nodes[index];
    const bool counted_above = counted[node.parent];
    counted[index] = counted_above || marked_labels[node.label];
    if (counted[index] && !counted_above) period += node.total.period;
  }
  return period;
}

FlameGraph build_flame_graph(const Profile& profile, const HistogramSettings& settings,
                             size_t event, std::span<const Row* const> rows, Filter& filter,
                             Session& session) {
  RowSelection selection(profile, settings, rows, filter, session);
  FlameBuilder builder(filter, session);
  profile.for_each([&](const Profile::Entry& entry, const Tally& tally) {
    if (entry.event == event && selection.holds(entry)) {
      builder.add(profile.origin(entry.origin), entry, tally);
    }
  });
  return builder.finish();
}

FlameGraph build_flame_graph(const Profile& profile, size_t event, const Filter& filter,
                             Session& session) {
  FlameBuilder builder(filter, session);
  profile.for_each([&](const Profile::Entry& entry, const Tally& tally) {
    if (entry.event == event && entry.selected)
      builder.add(profile.origin(entry.origin), entry, tally);
  });
  return builder.finish();
}

}  // namespace kvmprof
