#include "kvmprof/analysis/table/histogram.h"

#include <algorithm>

#include "kvmprof/base/text.h"

#include "table/row_assigner.h"

namespace kvmprof::analysis {
namespace {

// The samples of one event. The vectors go by the ids of `merged`.
struct EventSamples {
  Interner<MergedSamples, size_t> merged;
  std::vector<Counts> counts;
  std::vector<Reservoir> listed;  // only if rows list samples
};

std::vector<EventSamples> merge_samples(const Profile& profile, Paths& paths) {
  std::vector<EventSamples> by_event(paths.store().metadata().events.size());
  const size_t kept = profile.settings().samples_per_row;
  size_t entries = 0;
  profile.for_each([&](const Profile::Entry& entry, const Counts& entry_counts) {
    const size_t entry_index = entries++;
    const std::optional<MergedSamples> samples = MergedSamples::of(entry, paths);
    if (!samples) return;
    auto& [merged, counts, listed] = by_event[entry.event];
    const size_t index = merged.intern(*samples);
    if (index == counts.size()) counts.emplace_back();
    counts[index] += entry_counts;
    if (kept == 0) return;
    listed.resize(counts.size());
    listed[index].merge(profile.samples_of(entry_index), kept);
  });
  return by_event;
}

void add_own_samples(Share& share, perfdata::CpuMode mode, const Counts& counts) {
  share.self += counts;
  if (mode == perfdata::CpuMode::Kernel) share.kernel += counts.period;
  if (mode == perfdata::CpuMode::User) share.user += counts.period;
  if (mode == perfdata::CpuMode::GuestKernel) share.guest_kernel += counts.period;
  if (mode == perfdata::CpuMode::GuestUser) share.guest_user += counts.period;
}

class TableBuilder {
 public:
  TableBuilder(Table& table, const Paths& paths)
      : table_(table), settings_(paths.settings()), paths_(paths), assigner_(paths) {}

  void add(size_t member, const EventSamples& event, size_t index) {
    const MergedSamples& samples = event.merged[index];
    const Counts& counts = event.counts[index];
    const std::span<const RowAssigner::Assignment> assignments = assigner_.assign(samples);
    if (assignments.empty()) return;
    const bool has_graph =
        member == 0 && settings_.call_graph.layout != CallGraphSettings::Layout::None;
    const auto stack = static_cast<uint32_t>(table_.stacks.size());
    if (has_graph) store_stack(counts);
    const SampleKey* const key = store_key();

    for (const RowAssigner::Assignment& assignment : assignments) {
      Row& row = row_for(assignment);
      // A recursive function counts once, where it first appears.
      if (std::exchange(last_counted_[assignment.row], &samples) == &samples) continue;
      const auto first_call = static_cast<uint32_t>(assignment.first_call);
      row.key = key;
      if (settings_.count_limit > 0) {
        samples_.resize(table_.rows.size());
        samples_[assignment.row] += counts.samples;
      }
      row.share(member).with_children += counts.period;
      row.depth = std::max(row.depth, static_cast<uint32_t>(assigner_.path().size()) - first_call);
      if (has_graph) row.add_details().stacks.push_back({stack, first_call});
      if (event.listed.empty()) continue;
      listed_.resize(table_.rows.size());
      listed_[assignment.row].merge(event.listed[index],
                                    paths_.profile().settings().samples_per_row);
    }
    if (!samples.selected) return;
    add_own_samples(table_.rows[assignments.front().row].share(member), samples.mode, counts);
    if (settings_.relative) table_.totals[member] += counts;
  }

  void finish() {
    for (size_t index = 0; index < listed_.size(); ++index) {
      table_.rows[index].add_details().samples = listed_[index].in_time_order();
    }
    if (settings_.count_limit == 0) return;
    std::vector<Row> frequent;
    for (size_t index = 0; index < samples_.size(); ++index) {
      if (samples_[index] > settings_.count_limit)
        frequent.push_back(std::move(table_.rows[index]));
    }
    table_.rows = std::move(frequent);
  }

 private:
  const SampleKey* store_key() {
    const SampleKeyId id = assigner_.key_id();
    if (index_of(id) >= table_.keys.size()) table_.keys.resize(index_of(id) + 1);
    std::unique_ptr<const SampleKey>& stored = table_.keys[index_of(id)];
    if (!stored) stored = std::make_unique<const SampleKey>(assigner_.key(id));
    return stored.get();
  }

  void store_stack(const Counts& counts) {
    table_.stacks.push_back({table_.calls.size(), assigner_.path().size(), counts});
    for (const PathNode& node : assigner_.path()) table_.calls.push_back(node.call);
  }

  Row& row_for(const RowAssigner::Assignment& assignment) {
    if (assignment.row == table_.rows.size()) {
      table_.rows.push_back(
          {.location = &paths_.location(assignment.location), .frame = assignment.frame});
      table_.rows.back().set_member_count(table_.events.size());
      last_counted_.push_back(nullptr);
    }
    return table_.rows[assignment.row];
  }

  Table& table_;
  const HistogramSettings& settings_;
  const Paths& paths_;
  RowAssigner assigner_;
  std::vector<const MergedSamples*> last_counted_;  // by row
  std::vector<Reservoir> listed_;                   // by row
  std::vector<uint64_t> samples_;                   // by row, and only for a count limit
};

std::vector<Table> fill_tables(const Profile& profile, const HistogramSettings& settings,
                               Filter& filter, resolve::SymbolStore& store) {
  Paths paths(profile, settings, filter, store);
  const std::vector<EventSamples> by_event = merge_samples(profile, paths);
  const auto has_samples = [&](size_t event) { return profile.total(event).samples > 0; };
  std::vector<Table> tables;
  for (const std::vector<size_t>& events : event_groups(store.metadata(), settings.grouping)) {
    if (settings.skips_empty && std::ranges::none_of(events, has_samples)) continue;
    Table& table = tables.emplace_back(Table{.events = events, .distinct_calls = paths.calls()});
    // Nearly always enough, and room that stays unused is never touched.
    table.rows.reserve(by_event[events.front()].counts.size());
    TableBuilder builder(table, paths);
    for (size_t member = 0; member < events.size(); ++member) {
      table.totals.push_back(settings.relative ? Counts() : profile.total(events[member]));
      const EventSamples& event = by_event[events[member]];
      for (size_t index = 0; index < event.counts.size(); ++index)
        builder.add(member, event, index);
    }
    builder.finish();
  }
  const auto locations = std::make_shared<std::vector<Location>>(std::move(paths).take_locations());
  for (Table& table : tables) table.locations = locations;
  return tables;
}

}  // namespace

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

Share& Share::operator+=(const Share& other) {
  self += other.self;
  with_children += other.with_children;
  kernel += other.kernel;
  user += other.user;
  guest_kernel += other.guest_kernel;
  guest_user += other.guest_user;
  return *this;
}

Counts Table::total() const {
  Counts sum;
  for (const Counts& member : totals) sum += member;
  return sum;
}

double Table::percent_of(const Row& row) const {
  return percent(row.leader.with_children, totals.front().period);
}

CallTree Table::call_tree(const Row& row, const CallGraphSettings& settings) const {
  std::vector<CallPath> paths;
  paths.reserve(row.stacks().size());
  for (const auto& [index, first_call] : row.stacks()) {
    const Stack& stack = stacks[index];
    paths.push_back({std::span(calls).subspan(stack.start + first_call, stack.size - first_call),
                     stack.counts});
  }
  return build_call_tree(std::move(paths), settings, totals.front().period);
}

bool Zoom::holds(const SampleKey& key) const {
  const resolve::MachineId own = key.machine();
  return (!machine || machine == own) && (!tid || tid == key.number(dimensions::kTid)) &&
         (!guest_thread || guest_thread == GuestThread{own, key.number(dimensions::kGuestTid)});
}

std::vector<Table> build_tables(const Profile& profile, const HistogramSettings& settings,
                                Filter& filter, resolve::SymbolStore& store) {
  std::vector<Table> tables = fill_tables(profile, settings, filter, store);
  for (Table& table : tables) arrange_rows(table, settings, store);
  return tables;
}

}  // namespace kvmprof::analysis
