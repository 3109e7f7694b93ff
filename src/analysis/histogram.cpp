#include "kvmprof/analysis/histogram.h"

#include <algorithm>
#include <numeric>

#include <absl/container/flat_hash_map.h>

#include "paths.h"
#include "row_order.h"

namespace kvmprof {
namespace {

std::vector<std::vector<size_t>> event_groups(const Metadata& metadata,
                                              HistogramSettings::Grouping grouping) {
  using Grouping = HistogramSettings::Grouping;
  std::vector<std::vector<size_t>> groups;
  for (size_t event = 0; event < metadata.events.size(); ++event) {
    const bool follows = grouping == Grouping::All || (grouping == Grouping::AsRecorded &&
                                                       metadata.events[event].leader != event);
    if (!follows || groups.empty()) groups.emplace_back();
    groups.back().push_back(event);
  }
  return groups;
}

// Samples that this report cannot tell apart.
struct Bundle {
  OriginId origin;
  LocationId location;
  PathId path;
  uint16_t event;
  bool selected;

  bool operator==(const Bundle&) const = default;
  uint64_t hash() const {
    return hash_of(index_of(location) << 32 | index_of(path), index_of(origin) << 16 | event);
  }
};

class TableBuilder {
 public:
  TableBuilder(Table& table, const HistogramSettings& settings, const Paths& paths)
      : table_(table), settings_(settings), paths_(paths), mask_(settings.keys) {}

  void add(const Bundle& bundle, const Origin& origin, const Tally& tally) {
    ++bundles_;
    const size_t member = bundle.event - table_.events.front();
    const OriginId row_origin = origins_.intern(mask_.apply(origin));
    list_steps(bundle.path);
    const bool has_graph =
        member == 0 && settings_.call_graph.layout != CallGraphSettings::Layout::None;
    if (has_graph) store_stack(tally);

    // A recursive function counts once, where it first appears.
    const auto count_for = [&](LocationId location, size_t first_call) -> Row::Share* {
      Row* const row = row_once(row_origin, location);
      if (!row) return nullptr;
      row->origin = origin;
      row->shares[member].with_children += tally.period;
      if (has_graph) {
        row->stacks.push_back(
            {static_cast<uint32_t>(table_.stacks.size() - 1), static_cast<uint32_t>(first_call)});
      }
      row->depth = std::max(row->depth, steps_.size() - first_call);
      return &row->shares[member];
    };
    if (bundle.selected) count_for(bundle.location, 0)->self += tally;
    if (!settings_.children) return;
    for (size_t index = 0; index < steps_.size(); ++index) {
      if (steps_[index].selected) count_for(steps_[index].location, index);
    }
  }

 private:
  void list_steps(PathId path) {
    paths_.list_steps(path, steps_);
    if (settings_.call_graph.order == CallGraphSettings::Order::Caller)
      std::ranges::reverse(steps_);
  }

  void store_stack(const Tally& tally) {
    table_.stacks.push_back({table_.calls.size(), steps_.size(), tally});
    for (const Step& step : steps_) table_.calls.push_back(step.call);
  }

  // Gives nothing when the present bundle has had this row already.
  Row* row_once(OriginId origin, LocationId location) {
    const auto [found, added] = rows_.try_emplace(index_of(origin) << 32 | index_of(location),
                                                  RowState{table_.rows.size(), 0});
    if (added) {
      table_.rows.push_back({.location = paths_.location(location),
                             .shares = std::vector<Row::Share>(table_.events.size())});
    }
    RowState& state = found->second;
    return std::exchange(state.last_bundle, bundles_) == bundles_ ? nullptr
                                                                  : &table_.rows[state.index];
  }

  struct RowState {
    size_t index;
    size_t last_bundle;
  };

  Table& table_;
  const HistogramSettings& settings_;
  const Paths& paths_;
  OriginMask mask_;
  Interner<Origin, OriginId> origins_;
  absl::flat_hash_map<uint64_t, RowState> rows_;
  std::vector<Step> steps_;
  size_t bundles_ = 0;
};

}  // namespace

CallTree Table::call_tree(const Row& row, const CallGraphSettings& settings) const {
  std::vector<CallPath> paths;
  paths.reserve(row.stacks.size());
  for (const auto& [index, first_call] : row.stacks) {
    const Stack& stack = stacks[index];
    paths.push_back(
        {std::span(calls).subspan(stack.start + first_call, stack.size - first_call), stack.tally});
  }
  return build_call_tree(std::move(paths), settings, totals.front().period);
}

std::vector<Table> build_tables(const Profile& profile, const HistogramSettings& settings,
                                Filter& filter, Session& session) {
  Paths paths(profile, settings, filter, session);
  Interner<Bundle, size_t> bundles;
  std::vector<Tally> tallies;
  std::vector<std::vector<size_t>> bundles_by_event(session.metadata().events.size());
  profile.for_each([&](const Profile::Entry& entry, const Tally& tally) {
    const size_t index = bundles.intern({entry.origin, paths.location_of(entry.frame),
                                         paths.path_of(entry.stack), entry.event, entry.selected});
    if (index == tallies.size()) {
      tallies.emplace_back();
      bundles_by_event[entry.event].push_back(index);
    }
    tallies[index] += tally;
  });

  std::vector<Table> tables;
  for (std::vector<size_t>& events : event_groups(session.metadata(), settings.grouping)) {
    Table table{.events = std::move(events)};
    TableBuilder builder(table, settings, paths);
    for (const size_t event : table.events) {
      table.totals.push_back(profile.total(event));
      for (const size_t index : bundles_by_event[event]) {
        Origin origin = profile.origin(bundles[index].origin);
        if (!origin.vm) origin.comm = session.comm_history().in_hindsight(origin.comm);
        builder.add(bundles[index], origin, tallies[index]);
      }
    }
    if (std::ranges::none_of(table.totals, &Tally::samples)) continue;
    table.distinct_calls = paths.calls();
    sort_rows(table.rows, settings, session.symbolizer());
    tables.push_back(std::move(table));
  }
  return tables;
}

}  // namespace kvmprof
