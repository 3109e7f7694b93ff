#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvmprof/analysis/samples/profile.h"
#include "kvmprof/analysis/table/call_tree.h"

namespace kvmprof::analysis {

struct PathStorage;

// What is known of one function in a frame, as far as the sort keys' Naming goes.
struct SourceCode {
  Name dso = nullptr;
  resolve::FunctionId function{};
  Position position;
  resolve::Frame frame;
};

// The code that a row stands for, as far as the sort keys tell.
struct Location {
  Name dso = nullptr;
  resolve::FunctionId function{};
  uint32_t symbol_size = 0;
  Name file = nullptr;
  Position position;

  bool operator==(const Location&) const = default;
  uint64_t hash() const {
    return hash_of(dso, index_of(function) << 32 | symbol_size, file, position.line_or_offset);
  }
};

inline std::string_view dso_text(Name dso) { return dso ? std::string_view(*dso) : "[unknown]"; }

// What one event counts for a row. All but `self` are periods.
struct Share {
  Counts self;
  uint64_t with_children = 0;
  uint64_t kernel = 0;
  uint64_t user = 0;
  uint64_t guest_kernel = 0;
  uint64_t guest_user = 0;

  Share& operator+=(const Share& other);
};

struct Row {
  // One of the table's stacks, from the row's own frame on.
  struct Stack {
    uint32_t index;
    uint32_t first_call;
  };

  // What most rows of a large table lack.
  struct Details {
    std::vector<Share> followers;  // of a group's other events
    std::vector<Stack> stacks;
    std::vector<SampleMark> samples;
    std::vector<Row> below;
  };

  // For an index into the table's events.
  const Share& share(size_t member) const {
    return member == 0 ? leader : details->followers[member - 1];
  }
  Share& share(size_t member) { return member == 0 ? leader : details->followers[member - 1]; }
  void set_member_count(size_t members) {
    if (members > 1) add_details().followers.resize(members - 1);
  }

  // The leader's stacks that count for this row.
  std::span<const Stack> stacks() const { return part(&Details::stacks); }
  // In time order.
  std::span<const SampleMark> samples() const { return part(&Details::samples); }
  // In a hierarchy, the rows of the next key.
  std::span<const Row> below() const { return part(&Details::below); }
  Details& add_details() {
    if (!details) details = std::make_unique<Details>();
    return *details;
  }

  const SampleKey* key = nullptr;  // the last counted sample's, with all that the profile kept
  const Location* location = nullptr;
  resolve::FrameId frame{};  // the first that counted
  uint32_t depth = 0;        // of the longest stack
  Share leader;
  std::unique_ptr<Details> details;

 private:
  template <typename Item>
  std::span<const Item> part(std::vector<Item> Details::* items) const {
    return details ? std::span<const Item>((*details).*items) : std::span<const Item>();
  }
};

// For each step of a loop over sorted rows, which are in another order than what they point to.
inline void prefetch_code(std::span<const Row> upcoming, const resolve::Symbolizer& symbolizer) {
  constexpr size_t kAhead = 16;
  if (upcoming.size() <= 2 * kAhead) return;
  prefetch_line(upcoming[2 * kAhead].location);
  symbolizer.prefetch(upcoming[kAhead].location->function);
}

// A row, seen in one dimension.
struct Cell {
  const SampleKey& key() const { return *row.key; }
  uint64_t id() const { return key()[dimension]; }
  int32_t number() const { return key().number(dimension); }
  const Location& location() const { return *row.location; }
  const resolve::Function& function() const {
    return store.symbolizer().function(location().function);
  }
  std::string_view function_name() const { return store.symbolizer().name(location().function); }

  const Row& row;
  const Dimension& dimension;
  resolve::SymbolStore& store;
  CellStyle style;
};

// The rows of one event, or of a group of them side by side.
struct Table {
  std::vector<size_t> events;
  std::vector<Counts> totals;
  std::vector<Row> rows;  // the heaviest first

  // The rows and stacks point into these two.
  std::vector<std::unique_ptr<const SampleKey>> keys;
  std::shared_ptr<const PathStorage> storage;  // of all tables

  DistinctCalls distinct_calls;
  std::vector<CallPath> stacks;

  Counts total() const;  // of all its events
  // The leader's share with children, in percent.
  double percent_of(const Row& row) const;
  CallTreeBuilder tree_builder(const CallGraphSettings& settings) const {
    return {distinct_calls, settings, totals.front().period};
  }
  CallTree call_tree(const Row& row, CallTreeBuilder& builder) const;
};

// Narrows a profile that is already made, and that must have kept the tids to be narrowed by them.
// A zoom holds values rather than ids, so that it outlasts the symbol store of a live profile.
struct Zoom {
  struct GuestThread {
    resolve::MachineId machine;
    int32_t tid;

    bool operator==(const GuestThread&) const = default;
  };

  bool holds(const SampleKey& key) const;

  std::optional<std::string> dso;  // as a row shows it
  std::optional<int32_t> tid;
  std::optional<GuestThread> guest_thread;
  std::optional<resolve::MachineId> machine;
};

struct HistogramSettings {
  enum class Grouping : uint8_t { None, AsRecorded, All };

  SortKeys keys;   // no metrics
  SortKeys order;  // then the overhead and the keys
  bool children = false;
  bool hierarchy = false;
  bool relative = false;     // totals count only the selected samples
  bool verbose = false;      // a DSO goes by its path
  bool skips_empty = true;   // an event without samples gets no table
  uint64_t count_limit = 0;  // a row needs more samples than this, with its children
  Grouping grouping = Grouping::AsRecorded;
  size_t group_sort_index = 0;
  std::string parent_pattern = "^sys_|^do_page_fault";
  bool needs_parent = false;
  CallGraphSettings call_graph;
  bool threshold_is_final = false;  // then a row below it gets no stacks
  Zoom zoom;
};

// The events of each table.
std::vector<std::vector<size_t>> event_groups(const perfdata::Metadata& metadata,
                                              HistogramSettings::Grouping grouping);

std::vector<Table> build_tables(const Profile& profile, const HistogramSettings& settings,
                                Filter& filter, resolve::SymbolStore& store);

}  // namespace kvmprof::analysis
