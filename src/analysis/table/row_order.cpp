
#include <algorithm>
#include <functional>
#include <utility>

#include "table/row_assigner.h"

namespace kvmprof::analysis {
namespace {

struct Criterion {
  std::function<Rank(const Row&)> rank;
  bool falls = false;
};
using Criteria = std::vector<Criterion>;

Rank falling(uint64_t number) { return {~number, {}}; }

struct RankedRow {
  Rank rank;
  size_t index;

  bool operator<(const RankedRow& other) const {
    if (rank.first != other.rank.first) return rank.first < other.rank.first;
    // Equal names are mostly one object.
    const std::string_view text = rank.second;
    const std::string_view other_text = other.rank.second;
    const bool is_same = text.data() == other_text.data() && text.size() == other_text.size();
    return !is_same && text < other_text;
  }
};

// Sorts by one criterion after the other, and only among the rows that are still tied. So a row is
// looked at once for each, and a name is demangled only if it decides something.
void sort_ties(std::span<RankedRow> tied, std::span<const Row> rows,
               std::span<const Criterion> criteria) {
  for (; tied.size() > 1 && !criteria.empty(); criteria = criteria.subspan(1)) {
    for (RankedRow& row : tied) row.rank = criteria.front().rank(rows[row.index]);
    if (criteria.front().falls) {
      std::stable_sort(tied.rbegin(), tied.rend());
    } else if (!std::is_sorted(tied.begin(), tied.end())) {
      std::stable_sort(tied.begin(), tied.end());
    }
    while (tied.front().rank != tied.back().rank) {
      const auto differs = [&](const RankedRow& row) { return row.rank != tied.front().rank; };
      const auto count = static_cast<size_t>(std::ranges::find_if(tied, differs) - tied.begin());
      sort_ties(tied.first(count), rows, criteria.subspan(1));
      tied = tied.subspan(count);
    }
  }
}

// Stable, and in place. Each row moves once, along the cycles of the new order.
void sort_rows(std::span<Row> rows, const Criteria& criteria) {
  std::vector<uint32_t> sources(rows.size());
  {
    std::vector<RankedRow> order(rows.size());
    for (size_t index = 0; index < rows.size(); ++index) order[index].index = index;
    sort_ties(order, rows, criteria);
    std::ranges::transform(order, sources.begin(),
                           [](const RankedRow& row) { return static_cast<uint32_t>(row.index); });
  }
  for (uint32_t start = 0; start < rows.size(); ++start) {
    if (sources[start] == start) continue;
    Row first = std::move(rows[start]);
    uint32_t target = start;
    for (; sources[target] != start; target = std::exchange(sources[target], target))
      rows[target] = std::move(rows[sources[target]]);
    rows[target] = std::move(first);
    sources[target] = target;
  }
}

class RowOrder {
 public:
  RowOrder(const HistogramSettings& settings, size_t members, resolve::SymbolStore& store)
      : settings_(settings), members_(members), store_(store) {
    SortKeys keys = settings.order;
    if (keys.empty() && settings.children) keys = {metrics::kChildren};
    add_keys(keys, {metrics::kOverhead});
    add_keys(keys, settings.keys);
    for (const SortKey key : keys) std::ranges::move(criteria_of(key), back_inserter(criteria_));
  }

  // Makes a row for each value of the first key, with the rows of the further keys below it.
  void nest_and_sort(std::vector<Row>& rows, std::span<const SortKey> levels) const {
    if (levels.size() > 1) {
      rows = nest(std::move(rows), criteria_of(levels.front()));
      for (Row& head : rows) nest_and_sort(head.add_details().below, levels.subspan(1));
    }
    sort_rows(rows, criteria_);
  }

 private:
  std::vector<Row> nest(std::vector<Row> rows, const Criteria& criteria) const {
    sort_rows(rows, criteria);
    std::vector<Row> heads;
    for (Row& row : rows) {
      const auto differs = [&](const Criterion& by) {
        return by.rank(heads.back()) != by.rank(row);
      };
      if (heads.empty() || std::ranges::any_of(criteria, differs)) {
        heads.push_back({.key = row.key, .location = row.location, .frame = row.frame});
        heads.back().set_member_count(members_);
      }
      for (size_t member = 0; member < members_; ++member) {
        heads.back().share(member) += row.share(member);
      }
      heads.back().add_details().below.push_back(std::move(row));
    }
    return heads;
  }

  Criteria criteria_of(SortKey key) const {
    if (key.is_metric()) return by_metric(*key.metric);
    Criteria criteria;
    for (const auto rank : key.dimension->ranks) {
      if (!rank) break;
      criteria.push_back(
          {[this, key, rank](const Row& row) { return rank({row, *key.dimension, store_}); },
           key.dimension->falls});
    }
    return criteria;
  }

  // The heavier first: by the chosen member of a group, then by the others, the leader last.
  Criteria by_metric(const Metric& metric) const {
    const auto by_member = [&metric](size_t member) {
      return Criterion{
          [&metric, member](const Row& row) { return falling(metric.of(row.share(member))); }};
    };
    const size_t chosen = settings_.group_sort_index < members_ ? settings_.group_sort_index : 0;
    Criteria criteria = {by_member(chosen)};
    for (size_t step = 1; step <= members_; ++step) {
      if (step % members_ != chosen) criteria.emplace_back(by_member(step % members_));
    }
    if (&metric == &metrics::kChildren) {
      // A function stands above those that it calls.
      const bool callers_first = settings_.call_graph.order == CallGraphSettings::Order::Caller;
      criteria.push_back({[callers_first](const Row& row) {
        return callers_first ? falling(row.depth) : Rank(row.depth, {});
      }});
    }
    return criteria;
  }

  const HistogramSettings& settings_;
  size_t members_;
  resolve::SymbolStore& store_;
  Criteria criteria_;
};

}  // namespace

void arrange_rows(Table& table, const HistogramSettings& settings, resolve::SymbolStore& store) {
  RowOrder(settings, table.events.size(), store)
      .nest_and_sort(table.rows, settings.hierarchy ? settings.keys : SortKeys());
}

}  // namespace kvmprof::analysis
