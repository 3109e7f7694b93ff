#include "kvmprof/analysis/table/histogram.h"

#include <algorithm>

#include "table/paths.h"
#include "table/row_order.h"

namespace kvmprof::analysis {
namespace {

std::vector<std::vector<size_t>> event_groups(const perfdata::Metadata& metadata,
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
struct MergedSamples {
  struct Key {
    OriginId origin;
    LocationId location;
    PathId path;
    perfdata::CpuMode mode;
    bool selected;

    bool operator==(const Key&) const = default;
    uint64_t hash() const { return hash_of(index_of(location) << 32 | index_of(path), origin); }
  };

  resolve::FrameId frame;
  Counts tally;
};

// Those of one event.
struct Bundles {
  Interner<MergedSamples::Key, size_t> keys;
  std::vector<MergedSamples> contents;
  std::vector<Reservoir> samples;  // only if rows list them
};

std::vector<Bundles> bundle_samples(const Profile& profile, const HistogramSettings::Zoom& zoom,
                                    Paths& paths, resolve::SymbolStore& store) {
  std::vector<Bundles> by_event(store.metadata().events.size());
  const size_t kept = profile.settings().samples_per_row;
  size_t entries = 0;
  profile.for_each([&](const Profile::Entry& entry, const Counts& tally) {
    const size_t entry_index = entries++;
    if (!is_in_zoom(profile.origin(entry.origin), zoom)) return;
    auto& [keys, contents, samples] = by_event[entry.event];
    const size_t index =
        keys.intern({entry.origin, paths.location_of(entry.frame), paths.path_of(entry.stack),
                     store.stacks().frames[entry.frame].mode,
                     entry.selected && paths.is_in_zoom(entry.frame)});
    if (index == contents.size()) contents.push_back({.frame = entry.frame});
    contents[index].tally += tally;
    if (kept == 0) return;
    samples.resize(contents.size());
    samples[index].merge(profile.samples_of(entry_index), kept);
  });
  return by_event;
}

std::optional<size_t> mode_index(perfdata::CpuMode mode) {
  if (mode == perfdata::CpuMode::Unknown || mode == perfdata::CpuMode::Hypervisor)
    return std::nullopt;
  return (perfdata::is_guest(mode) ? 2U : 0U) + (perfdata::is_kernel(mode) ? 0U : 1U);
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

  void add(size_t member, const Bundles& bundles, size_t bundle_index, SampleKey origin) {
    const MergedSamples::Key& key = bundles.keys[bundle_index];
    const MergedSamples& bundle = bundles.contents[bundle_index];
    list_steps(key.path);
    const auto parent = std::ranges::find_if(steps_, &PathNode::is_parent);
    if (parent != steps_.end()) {
      origin.parent = paths_.name_of(parent->call);
    } else if (settings_.needs_parent && has(settings_.keys, SortKey::Parent)) {
      return;
    }
    present_ = {
        .bundle = &bundle,
        .samples = samples_per_row_ > 0 ? &bundles.samples[bundle_index] : nullptr,
        .member = member,
        .origin = keep(origin),
        .has_graph = member == 0 && settings_.call_graph.layout != CallGraphSettings::Layout::None};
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
      table_.rows[index].add_details().samples = samples_[index].in_time_order();
    }
  }

 private:
  struct PresentBundle {
    const MergedSamples* bundle = nullptr;
    const Reservoir* samples = nullptr;
    size_t member = 0;
    OriginId origin{};
    bool has_graph = false;
  };

  struct RowKey {
    OriginId origin;
    LocationId location;

    bool operator==(const RowKey&) const = default;
    uint64_t hash() const { return hash_of(index_of(origin) << 32 | index_of(location)); }
  };

  OriginId keep(const SampleKey& origin) {
    const OriginId id = origins_.intern(origin);
    if (index_of(id) == table_.origins.size()) {
      table_.origins.push_back(std::make_unique<const SampleKey>(origin));
      row_origins_.push_back(masked_origins_.intern(mask_.apply(origin)));
    }
    return id;
  }

  void list_steps(PathId path) {
    paths_.list_steps(path, steps_);
    if (settings_.call_graph.order == CallGraphSettings::Order::Caller) {
      std::ranges::reverse(steps_);
    }
  }

  void store_stack(const Counts& tally) {
    table_.stacks.push_back({table_.calls.size(), steps_.size(), tally});
    for (const PathNode& step : steps_) table_.calls.push_back(step.call);
  }

  // A recursive function counts once, where it first appears.
  Row* count_for(LocationId location, resolve::FrameId frame, size_t first_call) {
    const size_t index = row_keys_.intern({row_origins_[index_of(present_.origin)], location});
    if (index == table_.rows.size()) {
      Row& added = table_.rows.emplace_back();
      added.location = &paths_.location(location);
      added.frame = frame;
      added.shares.resize(table_.events.size());
      last_bundles_.push_back(nullptr);
    }
    Row& row = table_.rows[index];
    if (std::exchange(last_bundles_[index], present_.bundle) == present_.bundle) return &row;

    row.origin = table_.origins[index_of(present_.origin)].get();
    row.shares[present_.member].with_children += present_.bundle->tally.period;
    row.depth = std::max(row.depth, static_cast<uint32_t>(steps_.size() - first_call));
    if (present_.has_graph) {
      row.add_details().stacks.push_back(
          {static_cast<uint32_t>(table_.stacks.size() - 1), static_cast<uint32_t>(first_call)});
    }
    if (present_.samples) {
      samples_.resize(table_.rows.size());
      samples_[index].merge(*present_.samples, samples_per_row_);
    }
    return &row;
  }

  Table& table_;
  const HistogramSettings& settings_;
  const Paths& paths_;
  SampleKeyMask mask_;
  size_t samples_per_row_;
  Interner<SampleKey, OriginId> origins_;
  Interner<SampleKey, OriginId> masked_origins_;
  std::vector<OriginId> row_origins_;  // the masked one for each of `origins_`
  Interner<RowKey, size_t> row_keys_;
  std::vector<const MergedSamples*> last_bundles_;  // by row
  std::vector<Reservoir> samples_;                  // by row
  PresentBundle present_;
  std::vector<PathNode> steps_;
};

std::vector<Table> fill_tables(const Profile& profile, const HistogramSettings& settings,
                               Filter& filter, resolve::SymbolStore& store) {
  Paths paths(profile, settings, filter, store);
  const std::vector<Bundles> by_event = bundle_samples(profile, settings.zoom, paths, store);
  std::vector<Table> tables;
  for (const std::vector<size_t>& events : event_groups(store.metadata(), settings.grouping)) {
    if (std::ranges::none_of(events,
                             [&](size_t event) { return profile.total(event).samples > 0; }))
      continue;
    Table& table = tables.emplace_back(Table{.events = events, .distinct_calls = paths.calls()});
    // Nearly always enough, and room that stays unused is never touched.
    table.rows.reserve(by_event[events.front()].contents.size());
    TableBuilder builder(table, settings, paths, profile.settings().samples_per_row);
    for (size_t member = 0; member < events.size(); ++member) {
      table.totals.push_back(settings.relative ? Counts() : profile.total(events[member]));
      const Bundles& bundles = by_event[events[member]];
      for (size_t index = 0; index < bundles.contents.size(); ++index) {
        SampleKey origin = profile.origin(bundles.keys[index].origin);
        if (!origin.vm) origin.comm = store.comm_history().in_hindsight(origin.comm);
        builder.add(member, bundles, index, origin);
      }
    }
    builder.finish();
  }
  const auto locations = std::make_shared<std::vector<Location>>(std::move(paths).take_locations());
  for (Table& table : tables) table.locations = locations;
  return tables;
}

}  // namespace

Row::Details& Row::add_details() {
  if (!details) details = std::make_unique<Details>();
  return *details;
}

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

Counts Table::total() const {
  Counts sum;
  for (const Counts& member : totals) sum += member;
  return sum;
}

CallTree Table::call_tree(const Row& row, const CallGraphSettings& settings) const {
  std::vector<CallPath> paths;
  paths.reserve(row.stacks().size());
  for (const auto& [index, first_call] : row.stacks()) {
    const Stack& stack = stacks[index];
    paths.push_back(
        {std::span(calls).subspan(stack.start + first_call, stack.size - first_call), stack.tally});
  }
  return build_call_tree(std::move(paths), settings, totals.front().period);
}

std::vector<Table> build_tables(const Profile& profile, const HistogramSettings& settings,
                                Filter& filter, resolve::SymbolStore& store) {
  std::vector<Table> tables = fill_tables(profile, settings, filter, store);
  for (Table& table : tables) arrange_rows(table.rows, settings, store.symbolizer());
  return tables;
}

}  // namespace kvmprof::analysis
