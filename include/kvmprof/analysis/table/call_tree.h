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
// graph of what passes the fork.
CallTree build_call_tree(std::vector<CallPath> paths, const CallGraphSettings& settings,
                         uint64_t total_period);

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
