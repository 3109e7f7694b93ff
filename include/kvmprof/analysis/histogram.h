#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kvmprof/analysis/call_tree.h"
#include "kvmprof/analysis/profile.h"

namespace kvmprof {

// The code that a row stands for, as far as the sort keys tell.
struct Location {
  Name dso = nullptr;
  FunctionId function{};
  Name file = nullptr;
  Position position;

  bool operator==(const Location&) const = default;
  uint64_t hash() const { return hash_of(dso, function, file, position.line_or_offset); }
};

struct Row {
  struct Share {
    Tally self;
    uint64_t with_children = 0;  // a period
  };
  // The leader's stacks that count for this row, each from the row's own frame on.
  struct Stack {
    uint32_t index;
    uint32_t first_call;
  };

  Origin origin;
  Location location;
  std::vector<Share> shares;  // one for each event of the table
  std::vector<Stack> stacks;
  size_t depth = 0;  // of the longest of them
};

// The rows of one event, or of a group of them side by side.
struct Table {
  std::vector<size_t> events;
  std::vector<Tally> totals;
  std::vector<Row> rows;  // the heaviest first

  std::vector<Call> distinct_calls;  // by id
  std::vector<CallId> calls;         // of all distinct stacks, back to back
  struct Stack {
    size_t start;
    size_t size;
    Tally tally;
  };
  std::vector<Stack> stacks;

  CallTree call_tree(const Row& row, const CallGraphSettings& settings) const;
};

struct HistogramSettings {
  enum class Grouping : uint8_t { None, AsRecorded, All };

  SortKeys keys;
  bool children = false;
  Grouping grouping = Grouping::AsRecorded;
  CallGraphSettings call_graph;
};

// Events without samples get no table.
std::vector<Table> build_tables(const Profile& profile, const HistogramSettings& settings,
                                Filter& filter, Session& session);

}  // namespace kvmprof
