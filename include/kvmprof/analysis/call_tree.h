#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kvmprof/analysis/profile.h"

namespace kvmprof {

// perf's `report -g`.
struct CallGraphSettings {
  enum class Layout : uint8_t { None, Graph, Fractal, Flat, Folded };
  enum class Order : uint8_t { Caller, Callee };
  enum class Value : uint8_t { Percent, Period, Count };

  Layout layout = Layout::Graph;
  double threshold = 0.5;  // in percent
  size_t print_limit = 0;  // of branches at a fork; zero is none
  Order order = Order::Callee;
  Value value = Value::Percent;
};

// One distinct stack, or part of one, in the order of display.
struct CallPath {
  std::span<const FunctionId> calls;
  Tally tally;
};

// A run of calls with no fork in it. The root's run is empty.
struct CallTree {
  std::span<const FunctionId> calls;
  Tally total;
  Tally ending_here;
  std::vector<CallTree> branches;  // the heaviest first
};

// Builds only the branches that reach the threshold: a share of `total_period`, or in a fractal
// graph of what passes the fork.
CallTree build_call_tree(std::vector<CallPath> paths, const CallGraphSettings& settings,
                         uint64_t total_period);

}  // namespace kvmprof
