#include "kvmprof/analysis/diff/difference.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <ranges>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/text.h"

#include "table/key_values.h"

namespace kvmprof::analysis {
namespace {

using Line = Difference::Line;
using Partners = std::vector<const NamedTable*>;

std::string_view whole_name(std::string_view event) { return event; }

// "cycles:H" and "cycles:G" are what `kvm diff` is there to compare.
std::string_view without_modifiers(std::string_view event) {
  const size_t last_other = event.find_last_not_of("ukhIGHpPSDWeb");
  return last_other != std::string_view::npos && event[last_other] == ':'
             ? event.substr(0, last_other)
             : event;
}

// By the baseline's event; null where `other` has none.
Partners pair_events(const ComparedProfile& baseline, const ComparedProfile& other) {
  Partners partners;
  for (const auto index : pair_event_names(baseline.event_names(), other.event_names())) {
    partners.push_back(index ? &other.tables[*index] : nullptr);
  }
  return partners;
}

void note_odd_events(const ComparedProfile& baseline, const ComparedProfile& other,
                     const Partners& partners, Diagnostics& diagnostics) {
  for (size_t event = 0; event < partners.size(); ++event) {
    const NamedTable& table = baseline.tables[event];
    if (table.periods.empty()) continue;
    if (!partners[event]) {
      diagnostics.count(kEventMissing, other.label, table.event);
    } else if (partners[event]->event != table.event) {
      diagnostics.count(kEventRenamed, other.label, table.event, partners[event]->event);
    }
  }
  for (const NamedTable& table : other.tables) {
    if (table.periods.empty() || std::ranges::find(partners, &table) != partners.end()) continue;
    diagnostics.count(kEventNotInBaseline, other.label, table.event);
  }
}

// The lines come in the order of their names.
Difference match_rows(const Partners& sides) {
  Difference difference{.event = sides.front()->event,
                        .totals = std::vector<uint64_t>(sides.size()),
                        .baseline_total = sides.front()->total};
  std::map<RowNames, std::vector<std::optional<uint64_t>>> rows;
  for (size_t side = 0; side < sides.size(); ++side) {
    if (!sides[side]) continue;
    difference.totals[side] = sides[side]->total;
    for (const auto& [names, period] : sides[side]->periods) {
      rows.try_emplace(names, sides.size()).first->second[side] = period;
    }
  }
  for (auto& [names, periods] : rows) difference.lines.push_back({names, std::move(periods)});
  return difference;
}

void drop_unmatched_lines(Difference& difference) {
  const auto is_unmatched = [](const Line& line) {
    const auto has_value = [](const auto& period) { return period.has_value(); };
    return !line.periods.front() || std::ranges::count_if(line.periods, has_value) < 2;
  };
  for (const Line& line : difference.lines) {
    if (is_unmatched(line)) difference.baseline_total -= line.periods.front().value_or(0);
  }
  std::erase_if(difference.lines, is_unmatched);
}

// The greater goes first: a figure before "N/A", and that before an empty cell.
std::pair<int, long double> rank_in_column(const Difference& difference,
                                           const Computation& computation, const Line& line,
                                           size_t side) {
  const std::optional<uint64_t> period = line.periods[side];
  if (!period) return {0, 0};
  if (side == 0) return {2, *period};
  const long double figure = difference.compute(computation, line, side);
  if (computation.needs_baseline() && !line.periods.front()) return {1, figure};
  return {2, computation.kind == Computation::Kind::DeltaAbs ? std::abs(figure) : figure};
}

void sort_lines(Difference& difference, const DifferenceSettings& settings) {
  std::ranges::stable_sort(difference.lines, [&](const Line& a, const Line& b) {
    const auto compare_in = [&](size_t side) {
      return rank_in_column(difference, settings.computation, a, side) <=>
             rank_in_column(difference, settings.computation, b, side);
    };
    std::partial_ordering order = compare_in(settings.leading_side);
    for (size_t side = 0; std::is_eq(order) && side < a.periods.size(); ++side) {
      order = compare_in(side);
    }
    return std::is_gt(order);
  });
}

}  // namespace

std::vector<std::optional<size_t>> pair_event_names(const std::vector<std::string_view>& events,
                                                    const std::vector<std::string_view>& others) {
  std::vector<std::optional<size_t>> partners(events.size());
  for (const auto name_of : {whole_name, without_modifiers}) {
    std::multimap<std::string_view, size_t> unpaired;
    for (size_t other = 0; other < others.size(); ++other) {
      if (std::ranges::count(partners, std::optional(other)) == 0) {
        unpaired.emplace(name_of(others[other]), other);
      }
    }
    for (size_t event = 0; event < events.size(); ++event) {
      const auto [first, end] = unpaired.equal_range(name_of(events[event]));
      if (partners[event] || first == end) continue;
      partners[event] = first->second;
      unpaired.erase(first);
    }
  }
  return partners;
}

std::vector<std::string_view> ComparedProfile::event_names() const {
  const auto names = std::views::transform(tables, &NamedTable::event);
  return {names.begin(), names.end()};
}

NamedTable name_rows(const Table& table, const SortKeys& keys, resolve::SymbolStore& store,
                     RowValues* values) {
  NamedTable named{.event = store.metadata().events[table.events.front()].name,
                   .total = table.totals.front().period};
  RowNames names(keys.size());
  TextBuffer text;
  for (const Row& row : table.rows) {
    for (size_t index = 0; index < keys.size(); ++index) {
      const Dimension& dimension = *keys[index].dimension;
      text.clear();
      (dimension.print_stable ? dimension.print_stable : dimension.print)({row, dimension, store},
                                                                          text);
      names[index] = text.text();
    }
    named.periods[names] += row.leader.self.period;
    if (values == nullptr || values->contains(names)) continue;
    std::vector<KeyValue>& typed = (*values)[names];
    for (const SortKey key : keys) typed.push_back(stable_value({row, *key.dimension, store}));
  }
  return named;
}

long double Difference::compute(const Computation& computation, const Line& line,
                                size_t side) const {
  const uint64_t before = line.periods.front().value_or(0);
  const uint64_t after = line.periods[side].value_or(0);
  if (computation.kind == Computation::Kind::Ratio) {
    return static_cast<double>(after) / static_cast<double>(std::max<uint64_t>(before, 1));
  }
  if (computation.kind == Computation::Kind::WeightedDiff) {
    return static_cast<long double>(after) * computation.weight -
           static_cast<long double>(before) * computation.baseline_weight;
  }
  return percent(after, totals[side]) - percent(before, totals.front());
}

std::vector<Difference> compare_profiles(const std::vector<ComparedProfile>& profiles,
                                         const DifferenceSettings& settings,
                                         Diagnostics& diagnostics) {
  const ComparedProfile& baseline = profiles.front();
  std::vector<Partners> sides_by_event(baseline.tables.size());
  for (const ComparedProfile& profile : profiles) {
    const Partners partners = pair_events(baseline, profile);
    note_odd_events(baseline, profile, partners, diagnostics);
    for (size_t event = 0; event < partners.size(); ++event) {
      sides_by_event[event].push_back(partners[event]);
    }
  }

  std::vector<Difference> differences;
  for (const Partners& sides : sides_by_event) {
    Difference difference = match_rows(sides);
    if (difference.lines.empty()) continue;
    if (settings.baseline_only) drop_unmatched_lines(difference);
    sort_lines(difference, settings);
    differences.push_back(std::move(difference));
  }
  return differences;
}

}  // namespace kvmprof::analysis
