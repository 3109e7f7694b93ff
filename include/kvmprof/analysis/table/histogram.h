#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "kvmprof/analysis/samples/profile.h"
#include "kvmprof/analysis/table/call_tree.h"

namespace kvmprof::analysis {

// The code that a row stands for, as far as the sort keys tell.
struct Location {
  Name dso = nullptr;
  resolve::FunctionId function{};
  Name file = nullptr;
  Position position;

  bool operator==(const Location&) const = default;
  uint64_t hash() const { return hash_of(dso, function, file, position.line_or_offset); }
};

struct Row {
  struct Share {
    Counts self;
    uint64_t with_children = 0;         // a period
    std::array<uint64_t, 4> by_mode{};  // self's period: kernel and user, of the host and of guests

    // A period, or for SortKey::Samples a count.
    uint64_t figure(SortKey key) const;
    Share& operator+=(const Share& other);
  };
  // The leader's stacks that count for this row, each from the row's own frame on.
  struct Stack {
    uint32_t index;
    uint32_t first_call;
  };

  // What most rows of a large table lack.
  struct Details {
    std::vector<Stack> stacks;
    std::vector<SampleMark> samples;
    std::vector<Row> below;
  };

  std::span<const Stack> stacks() const { return part(&Details::stacks); }
  // In time order.
  std::span<const SampleMark> samples() const { return part(&Details::samples); }
  // In a hierarchy, the rows of the next key.
  std::span<const Row> below() const { return part(&Details::below); }
  Details& add_details();

  const SampleKey* origin = nullptr;  // the table holds both
  const Location* location = nullptr;
  resolve::FrameId frame{};              // the first that counted for it
  uint32_t depth = 0;                    // of the longest of its stacks
  absl::InlinedVector<Share, 1> shares;  // one for each event of the table
  std::unique_ptr<Details> details;

 private:
  template <typename Item>
  std::span<const Item> part(std::vector<Item> Details::* items) const {
    return details ? std::span<const Item>((*details).*items) : std::span<const Item>();
  }
};

// The rows of one event, or of a group of them side by side.
struct Table {
  std::vector<size_t> events;
  std::vector<Counts> totals;
  std::vector<Row> rows;  // the heaviest first
  std::vector<std::unique_ptr<const SampleKey>> origins;
  std::shared_ptr<const std::vector<Location>> locations;  // of all tables

  std::vector<Call> distinct_calls;  // by id
  std::vector<CallId> calls;         // of all distinct stacks, back to back
  struct Stack {
    size_t start;
    size_t size;
    Counts tally;
  };
  std::vector<Stack> stacks;

  Counts total() const;  // of all its events
  CallTree call_tree(const Row& row, const CallGraphSettings& settings) const;
};

struct HistogramSettings {
  enum class Grouping : uint8_t { None, AsRecorded, All };

  // Narrows a profile that is already made. It must have kept the tids to be narrowed by them.
  struct Zoom {
    struct GuestThread {
      const resolve::RecordedVm* vm;
      int32_t tid;

      bool operator==(const GuestThread&) const = default;
    };

    std::optional<Name> dso;  // as a row has it
    std::optional<int32_t> tid;
    std::optional<GuestThread> guest_thread;
    std::optional<const resolve::RecordedVm*> vm;
  };

  SortKeys keys;   // no figures
  SortKeys order;  // then the overhead and the keys
  bool children = false;
  bool hierarchy = false;
  bool relative = false;  // totals count only the selected samples
  bool verbose = false;   // a DSO goes by its path
  Grouping grouping = Grouping::AsRecorded;
  size_t group_sort_index = 0;
  std::string parent_pattern = "^sys_|^do_page_fault";
  bool needs_parent = false;
  CallGraphSettings call_graph;
  Zoom zoom;
};

// Events without samples get no table.
std::vector<Table> build_tables(const Profile& profile, const HistogramSettings& settings,
                                Filter& filter, resolve::SymbolStore& store);

}  // namespace kvmprof::analysis
