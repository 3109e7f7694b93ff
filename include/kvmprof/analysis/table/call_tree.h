#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kvmprof/analysis/samples/profile.h"

namespace kvmprof::analysis {

// perf's `report -g`.
struct CallGraphSettings {
  enum class Layout : uint8_t { None, Graph, Fractal, Flat, Folded };
  enum class Order : uint8_t { Caller, Callee };
  enum class Key : uint8_t { Function, Address, Srcline };
  enum class Value : uint8_t { Percent, Period, Count };

  Layout layout = Layout::Graph;
  double threshold = 0.5;  // in percent
  size_t print_limit = 0;  // of branches at a fork; zero is none
  Order order = Order::Callee;
  Key key = Key::Function;
  Value value = Value::Percent;
};

// A line of source. Code that has none is told apart by where it is in its function.
struct Position {
  Name file = nullptr;
  uint64_t line_or_offset = 0;

  bool operator==(const Position&) const = default;
};

// A node of a call graph. What the graph's key does not tell apart is left at its default.
struct Call {
  resolve::FunctionId function{};
  Position position;
  uint64_t dso_offset = 0;
  Name remark = nullptr;  // on the branch that starts or ends here; the profile owns it

  bool operator==(const Call&) const = default;
  uint64_t hash() const { return hash_of(function, position.line_or_offset, dso_offset); }
};

enum class CallId : uint32_t {};

// Two ids differ in anything that a report goes by, such as the rows that they count for. A call
// graph merges those that have the same look.
struct DistinctCalls {
  const Call& operator[](CallId id) const { return calls[look_of(id)]; }
  uint32_t look_of(CallId id) const { return looks[index_of(id)]; }

  std::vector<Call> calls;      // by look
  std::vector<uint32_t> looks;  // by id
};

// One distinct stack, or part of one, in the order of display.
struct CallPath {
  std::span<const CallId> calls;
  Counts counts;
};

// A run of calls with no fork in it. The root's run is empty.
struct CallTree {
  std::span<const CallId> calls;
  Counts total;
  Counts ending_here;
  std::vector<CallTree> branches;  // the heaviest first
};

// Builds only the branches that reach the threshold: a share of `total_period`, or in a fractal
// graph of what passes the fork. It keeps its working memory from one tree to the next.
class CallTreeBuilder {
 public:
  CallTreeBuilder(const DistinctCalls& calls, const CallGraphSettings& settings,
                  uint64_t total_period)
      : calls_(calls), settings_(settings), total_period_(total_period) {}

  void reserve(size_t paths) { paths_.reserve(paths); }
  void add(const CallPath& path) { paths_.push_back(path); }
  // Of the paths added since the last one.
  CallTree build();

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  // The paths that go on with calls of one look.
  struct Fork {
    uint32_t look = 0;
    uint32_t paths = 0;
    uint32_t place = kNone;  // of its next path, while they are gathered
    Counts total;
  };

  void add_branches(CallTree& tree, std::span<CallPath> paths);
  Counts find_forks(std::span<const CallPath> paths);
  void gather_by_fork(std::span<CallPath> paths, std::span<const Fork> shown);
  std::span<const CallId> take_common_start(std::span<CallPath> paths) const;

  const DistinctCalls& calls_;
  const CallGraphSettings& settings_;
  uint64_t total_period_;
  std::vector<CallPath> paths_;
  // These three are of the branch that was last looked at.
  std::vector<Fork> forks_;
  std::vector<uint32_t> fork_indexes_;  // by look
  std::vector<uint32_t> forks_taken_;   // by path
  std::vector<CallPath> gathered_;
};

// False when a tree of that period is sure to have no branches.
bool may_have_branches(uint64_t period, const CallGraphSettings& settings, uint64_t total_period);

// A whole stack, for the layouts that list them.
struct CallChain {
  std::vector<CallId> calls;
  Counts counts;
  Counts with_longer;  // which is the figure that perf prints in the flat layout
};

// The chains that reach the threshold, the heaviest first.
std::vector<CallChain> list_call_chains(const CallTree& tree, const CallGraphSettings& settings,
                                        uint64_t total_period);

}  // namespace kvmprof::analysis
