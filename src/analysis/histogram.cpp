#include "kvmprof/analysis/histogram.h"

#include <algorithm>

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
  struct Key {
    OriginId origin;
    LocationId location;
    PathId path;
    CpuMode mode;
    bool selected;

    bool operator==(const Key&) const = default;
    uint64_t hash() const { return hash_of(index_of(location) << 32 | index_of(path), origin); }
  };

  FrameId frame;
  Tally tally;
  Reservoir samples;
};

// Those of one event.
struct Bundles {
  Interner<Bundle::Key, size_t> keys;
  std::vector<Bundle> contents;
};

std::vector<Bundles> bundle_samples(const Profile& profile, const HistogramSettings::Zoom& zoom,
                                    Paths& paths, Session& session) {
  std::vector<Bundles> by_event(session.metadata().events.size());
  const size_t kept = profile.settings().samples_per_row;
  size_t entries = 0;
  profile.for_each([&](const Profile::Entry& entry, const Tally& tally) {
    const size_t entry_index = entries++;
    if (!is_in_zoom(profile.origin(entry.origin), zoom)) return;
    auto& [keys, contents] = by_event[entry.event];
    const size_t index =
        keys.intern({entry.origin, paths.location_of(entry.frame), paths.path_of(entry.stack),
                     session.stacks().frames[entry.frame].mode,
                     entry.selected && paths.is_in_zoom(entry.frame)});
    if (index == contents.size()) contents.push_back({.frame = entry.frame});
    contents[index].tally += tally;
    if (kept > 0) contents[index].samples.merge(profile.samples_of(entry_index), kept);
  });
  return by_event;
}

std::optional<size_t> mode_index(CpuMode mode) {
  if (mode == CpuMode::Unknown || mode == CpuMode::Hypervisor) return std::nullopt;
  return (is_guest(mode) ? 2U : 0U) + (is_kernel(mode) ? 0U : 1U);
}

class TableBuilder {
 public:
  TableBuilder(Table& table, const HistogramSettings& settings, const Paths& paths,
               size_t samples_per_row)
      : table_(table),
        settings_(settings),
        paths_(paths),
        mask_(settings.keys),
        samples_per_row_(samples_per_row) {}

  void add(size_t member, const Bundle::Key& key, const Bundle& bundle, Origin origin) {
    list_steps(key.path);
    const auto parent = std::ranges::find_if(steps_, &Step::is_parent);
    if (parent != steps_.end()) {
      origin.parent = paths_.name_of(parent->call);
    } else if (settings_.needs_parent && has(settings_.keys, SortKey::Parent)) {
      return;
    }
    present_ = {&bundle, member, origin, origins_.intern(mask_.apply(origin)),
                member == 0 && settings_.call_graph.layout != CallGraphSettings::Layout::None};
    if (present_.has_graph) store_stack(bundle.tally);

    if (key.selected) {
      Row::Share& share = count_for(key.location, bundle.frame, 0)->shares[member];
      share.self += bundle.tally;
      if (const auto mode = mode_index(key.mode)) share.by_mode[*mode] += bundle.tally.period;
      if (settings_.relative) table_.totals[member] += bundle.tally;
    }
    for (size_t index = 0; settings_.children && index < steps_.size(); ++index) {
      if (steps_[index].selected) count_for(steps_[index].location, steps_[index].frame, index);
    }
  }

  void finish() {
    for (size_t index = 0; index < samples_.size(); ++index) {
      table_.rows[index].samples = samples_[index].in_time_order();
    }
  }

 private:
  struct PresentBundle {
    const Bundle* bundle = nullptr;
    size_t member = 0;
    Origin origin;
    OriginId row_origin{};
    bool has_graph = false;
  };

  struct RowState {
    size_t index;
    const Bundle* last_bundle;
  };

  void list_steps(PathId path) {
    paths_.list_steps(path, steps_);
    if (settings_.call_graph.order == CallGraphSettings::Order::Caller) {
      std::ranges::reverse(steps_);
    }
  }

  void store_stack(const Tally& tally) {
    table_.stacks.push_back({table_.calls.size(), steps_.size(), tally});
    for (const Step& step : steps_) table_.calls.push_back(step.call);
  }

  // A recursive function counts once, where it first appears.
  Row* count_for(LocationId location, FrameId frame, size_t first_call) {
    const auto [found, added] =
        rows_.try_emplace(index_of(present_.row_origin) << 32 | index_of(location),
                          RowState{table_.rows.size(), nullptr});
    if (added) {
      table_.rows.push_back({.location = paths_.location(location),
                             .frame = frame,
                             .shares = std::vector<Row::Share>(table_.events.size())});
    }
    auto& [index, last_bundle] = found->second;
    Row& row = table_.rows[index];
    if (std::exchange(last_bundle, present_.bundle) == present_.bundle) return &row;

    row.origin = present_.origin;
    row.shares[present_.member].with_children += present_.bundle->tally.period;
    row.depth = std::max(row.depth, steps_.size() - first_call);
    if (present_.has_graph) {
      row.stacks.push_back(
          {static_cast<uint32_t>(table_.stacks.size() - 1), static_cast<uint32_t>(first_call)});
    }
    if (samples_per_row_ > 0) {
      samples_.resize(table_.rows.size());
      samples_[index].merge(present_.bundle->samples, samples_per_row_);
    }
    return &row;
  }

  Table& table_;
  const HistogramSettings& settings_;
  const Paths& paths_;
  OriginMask mask_;
  size_t samples_per_row_;
  Interner<Origin, OriginId> origins_;
  absl::flat_hash_map<uint64_t, RowState> rows_;
  std::vector<Reservoir> samples_;  // by row
  PresentBundle present_;
  std::vector<Step> steps_;
};

}  // namespace

uint64_t Row::Share::figure(SortKey key) const {
  switch (key) {
    case SortKey::OverheadChildren:
      return with_children;
    case SortKey::OverheadKernel:
    case SortKey::OverheadUser:
    case SortKey::OverheadGuestKernel:
    case SortKey::OverheadGuestUser:
      return by_mode[index_of(key) - index_of(SortKey::OverheadKernel)];
    case SortKey::Samples:
      return self.samples;
    default:
      return self.period;
  }
}

Row::Share& Row::Share::operator+=(const Share& other) {
  self += other.self;
  with_children += other.with_children;
  for (size_t mode = 0; mode < by_mode.size(); ++mode) by_mode[mode] += other.by_mode[mode];
  return *this;
}

Tally Table::total() const {
  Tally sum;
  for (const Tally& member : totals) sum += member;
  return sum;
}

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
  const std::vector<Bundles> bundles = bundle_samples(profile, settings.zoom, paths, session);
  std::vector<Table> tables;
  for (const std::vector<size_t>& events : event_groups(session.metadata(), settings.grouping)) {
    if (std::ranges::none_of(events,
                             [&](size_t event) { return profile.total(event).samples > 0; }))
      continue;
    Table& table = tables.emplace_back(Table{.events = events, .distinct_calls = paths.calls()});
    TableBuilder builder(table, settings, paths, profile.settings().samples_per_row);
    for (size_t member = 0; member < events.size(); ++member) {
      table.totals.push_back(settings.relative ? Tally() : profile.total(events[member]));
      const auto& [keys, contents] = bundles[events[member]];
      for (size_t index = 0; index < contents.size(); ++index) {
        Origin origin = profile.origin(keys[index].origin);
        if (!origin.vm) origin.comm = session.comm_history().in_hindsight(origin.comm);
        builder.add(member, keys[index], contents[index], origin);
      }
    }
    builder.finish();
    arrange_rows(table.rows, settings, session.symbolizer());
  }
  return tables;
}

}  // namespace kvmprof
