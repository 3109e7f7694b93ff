// Profiles side by side. Each has ids of its own, so they have nothing in common but names.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/analysis/table/histogram.h"

namespace kvmprof::analysis {

// For each of one recording's events, the index of its partner among another's: an event of the
// same name, or else one that differs only in its modifiers. None is a partner twice.
std::vector<std::optional<size_t>> pair_event_names(const std::vector<std::string_view>& events,
                                                    const std::vector<std::string_view>& others);

// One for each sort key.
using RowNames = std::vector<std::string>;
using RowValues = std::map<RowNames, std::vector<KeyValue>>;

struct NamedTable {
  std::string event;
  uint64_t total = 0;  // the period that counts as 100%
  std::map<RowNames, uint64_t> periods;
};

// A table of one event, with its rows as `report` names them but for addresses, pids and tids.
// Rows that differ only in those become one. What new names stand for joins `values`, if given.
NamedTable name_rows(const Table& table, const SortKeys& keys, resolve::SymbolStore& store,
                     RowValues* values = nullptr);

struct ComparedProfile {
  std::vector<std::string_view> event_names() const;

  std::string label;
  std::vector<NamedTable> tables;  // one for each event, with samples or not
};

// perf's `diff -c`.
struct Computation {
  enum class Kind : uint8_t {
    Delta,
    DeltaAbs,
    Ratio,
    WeightedDiff,
    Cycles
  };  // the last is of blocks, and no Difference has it

  Kind kind = Kind::DeltaAbs;
  int64_t baseline_weight = 1;
  int64_t weight = 1;

  // A share can be compared with none, but a period cannot.
  bool needs_baseline() const { return kind == Kind::Ratio || kind == Kind::WeightedDiff; }
};

struct DifferenceSettings {
  Computation computation;
  bool baseline_only = false;
  size_t leading_side = 1;  // whose column orders the rows
};

// One event of all profiles. Side 0 is the baseline.
struct Difference {
  struct Line {
    RowNames names;
    std::vector<std::optional<uint64_t>> periods;  // by side
  };

  // Of a side that has the line. The result's mantissa holds every 64-bit weighted difference.
  long double compute(const Computation& computation, const Line& line, size_t side) const;

  std::string event;
  std::vector<uint64_t> totals;  // by side
  uint64_t baseline_total = 0;   // for the baseline's own column: less what `baseline_only` drops
  std::vector<Line> lines;       // in the order of display
};

// One for each event of the first profile that has samples anywhere. Notes the events that have no
// partner, or one of another name.
std::vector<Difference> compare_profiles(const std::vector<ComparedProfile>& profiles,
                                         const DifferenceSettings& settings,
                                         Diagnostics& diagnostics);

}  // namespace kvmprof::analysis
