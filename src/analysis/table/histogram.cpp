#include "kvmprof/analysis/table/histogram.h"

#include <algorithm>

#include "kvmprof/base/text.h"

#include "table/row_assigner.h"

namespace kvmprof::analysis {
namespace {

// The samples of one event. The vectors go by the ids of `merged`.
struct EventSamples {
  Interner<MergedSamples, size_t> merged;
  GrowingArray<Counts> counts;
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
    counts.reach(index) += entry_counts;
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
    const SampleKey* const key = store_key();
    const auto depth = static_cast<uint32_t>(paths_.calls_on(samples.path).size());
    ++turn_;
    for (const RowAssigner::Assignment& assignment : assignments) {
      if (assignment.row == table_.rows.size())
        add_row(samples, assignment, samples.selected && &assignment == assignments.data());
      if (!is_first_in_turn(assignment.row)) continue;
      Row& row = table_.rows[assignment.row];
      row.key = key;
      row.share(member).with_children += counts.period;
      row.depth = std::max(row.depth, depth - assignment.first_call);
      if (member == 0) ++tallies_[assignment.row].stacks;
      if (settings_.count_limit > 0) samples_.reach(assignment.row) += counts.samples;
      if (event.listed.empty()) continue;
      listed_.resize(table_.rows.size());
      listed_[assignment.row].merge(event.listed[index],
                                    paths_.profile().settings().samples_per_row);
    }
    if (!samples.selected) return;
    add_own_samples(table_.rows[assignments.front().row].share(member), samples.mode, counts);
    if (settings_.relative) table_.totals[member] += counts;
  }

  // Once the rows are counted, it is known which need their stacks, and how many.
  void add_stacks(const EventSamples& leader) {
    for (size_t index = 0; index < table_.rows.size(); ++index) {
      Row& row = table_.rows[index];
      uint32_t& stacks = tallies_[index].stacks;
      if (settings_.threshold_is_final &&
          !may_have_branches(row.leader.with_children, settings_.call_graph,
                             table_.totals.front().period))
        stacks = 0;
      if (stacks > 0) row.add_details().stacks.reserve(stacks);
    }
    table_.stacks.reserve(leader.counts.size());
    for (size_t index = 0; index < leader.counts.size(); ++index) {
      const MergedSamples& samples = leader.merged[index];
      const auto stack = static_cast<uint32_t>(table_.stacks.size());
      table_.stacks.push_back({paths_.calls_on(samples.path), leader.counts[index]});
      ++turn_;
      for (const auto& [row, location, first_call] : assigner_.assign(samples)) {
        if (tallies_[row].stacks > 0 && is_first_in_turn(row))
          table_.rows[row].details->stacks.push_back({stack, first_call});
      }
    }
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
  struct RowTally {
    uint32_t last_turn = 0;
    uint32_t stacks = 0;  // of the leader
  };

  // A recursive function counts once, where it first appears.
  bool is_first_in_turn(uint32_t row) {
    return std::exchange(tallies_[row].last_turn, turn_) != turn_;
  }

  const SampleKey* store_key() {
    const SampleKeyId id = assigner_.key_id();
    if (index_of(id) >= table_.keys.size()) table_.keys.resize(index_of(id) + 1);
    std::unique_ptr<const SampleKey>& stored = table_.keys[index_of(id)];
    if (!stored) stored = std::make_unique<const SampleKey>(assigner_.key(id));
    return stored.get();
  }

  void add_row(const MergedSamples& samples, const RowAssigner::Assignment& assignment,
               bool is_own) {
    const resolve::FrameId frame = is_own
                                       ? samples.frame
                                       : paths_.frame_behind(samples.stack, assignment.first_call,
                                                             paths_.calls_on(samples.path).size());
    table_.rows.push_back({.location = &paths_.location(assignment.location), .frame = frame});
    table_.rows.back().set_member_count(table_.events.size());
    tallies_.push_back({});
  }

  Table& table_;
  const HistogramSettings& settings_;
  const Paths& paths_;
  RowAssigner assigner_;
  uint32_t turn_ = 0;               // each time that samples are assigned is one
  GrowingArray<RowTally> tallies_;  // by row
  std::vector<Reservoir> listed_;   // by row
  GrowingArray<uint64_t> samples_;  // by row, and only for a count limit
};

std::vector<Table> fill_tables(const Profile& profile, const HistogramSettings& settings,
                               Filter& filter, resolve::SymbolStore& store) {
  Paths paths(profile, settings, filter, store);
  const std::vector<EventSamples> by_event = merge_samples(profile, paths);
  const auto has_samples = [&](size_t event) { return profile.total(event).samples > 0; };
  std::vector<Table> tables;
  for (const std::vector<size_t>& events : event_groups(store.metadata(), settings.grouping)) {
    if (settings.skips_empty && std::ranges::none_of(events, has_samples)) continue;
    Table& table = tables.emplace_back(Table{
        .events = events, .storage = paths.storage(), .distinct_calls = paths.distinct_calls()});
    // Nearly always enough, and room that stays unused is never touched.
    table.rows.reserve(by_event[events.front()].counts.size());
    TableBuilder builder(table, paths);
    for (size_t member = 0; member < events.size(); ++member) {
      table.totals.push_back(settings.relative ? Counts() : profile.total(events[member]));
      const EventSamples& event = by_event[events[member]];
      for (size_t index = 0; index < event.counts.size(); ++index)
        builder.add(member, event, index);
    }
    if (settings.call_graph.layout != CallGraphSettings::Layout::None)
      builder.add_stacks(by_event[events.front()]);
    builder.finish();
  }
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

CallTree Table::call_tree(const Row& row, CallTreeBuilder& builder) const {
  builder.reserve(row.stacks().size());
  for (const auto& [index, first_call] : row.stacks())
    builder.add({stacks[index].calls.subspan(first_call), stacks[index].counts});
  return builder.build();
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
