#include "table/row_order.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace kvmprof::analysis {
namespace {

// Where a row stands by one criterion; the lower comes first.
using Rank = std::pair<uint64_t, std::string_view>;
using Criterion = std::function<Rank(const Row&)>;
using Criteria = std::vector<Criterion>;

Rank rising(uint64_t number) { return {number, {}}; }
Rank falling(uint64_t number) { return {~number, {}}; }
Rank by_id(int32_t id) { return rising(static_cast<uint64_t>(int64_t{id} - INT32_MIN)); }
Rank by_name(Name name) { return name ? Rank(0, *name) : rising(1); }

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

// Goes by one criterion after the other, and only among the rows that are still tied. So a row is
// looked at once for each, and a name is demangled only if it decides something.
void sort_ties(std::span<RankedRow> tied, std::span<const Row> rows,
               std::span<const Criterion> criteria) {
  for (; tied.size() > 1 && !criteria.empty(); criteria = criteria.subspan(1)) {
    for (RankedRow& row : tied) row.rank = criteria.front()(rows[row.index]);
    if (!std::is_sorted(tied.begin(), tied.end())) std::stable_sort(tied.begin(), tied.end());
    while (tied.front().rank != tied.back().rank) {
      const auto differs = [&](const RankedRow& row) { return row.rank != tied.front().rank; };
      const auto count = static_cast<size_t>(std::ranges::find_if(tied, differs) - tied.begin());
      sort_ties(tied.first(count), rows, criteria.subspan(1));
      tied = tied.subspan(count);
    }
  }
}

// Stable, and in place.
void sort_rows(std::span<Row> rows, const Criteria& criteria) {
  std::vector<RankedRow> order(rows.size());
  for (size_t index = 0; index < rows.size(); ++index) order[index].index = index;
  sort_ties(order, rows, criteria);
  for (size_t start = 0; start < rows.size(); ++start) {
    size_t place = start;
    for (; order[place].index != start; place = std::exchange(order[place].index, place)) {
      std::swap(rows[place], rows[order[place].index]);
    }
    order[place].index = place;
  }
}

class RowOrder {
 public:
  RowOrder(const HistogramSettings& settings, size_t members, resolve::Symbolizer& symbolizer)
      : settings_(settings), members_(members), symbolizer_(symbolizer) {
    SortKeys keys = settings.order;
    if (keys.empty() && settings.children) keys.push_back(SortKey::OverheadChildren);
    add_keys(keys, {SortKey::Overhead});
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
      const auto differs = [&](const Criterion& rank) { return rank(heads.back()) != rank(row); };
      if (heads.empty() || std::ranges::any_of(criteria, differs)) {
        heads.push_back({.origin = row.origin, .location = row.location, .frame = row.frame});
        heads.back().shares.resize(members_);
      }
      for (size_t member = 0; member < members_; ++member) {
        heads.back().shares[member] += row.shares[member];
      }
      heads.back().add_details().below.push_back(std::move(row));
    }
    return heads;
  }

  Criteria criteria_of(SortKey key) const {
    switch (key) {
      case SortKey::Vm:
        return {[](const Row& row) { return Rank(0, resolve::machine_label(row.origin->vm)); }};
      case SortKey::Vcpu:
        return {by_origin(&SampleKey::vcpu)};
      case SortKey::Comm:
        return {[](const Row& row) { return by_name(row.origin->comm); }};
      case SortKey::Pid:
      case SortKey::Tid:
        return {by_origin(&SampleKey::tid)};
      case SortKey::Tgid:
        return {by_origin(&SampleKey::pid)};
      case SortKey::GuestPid:
        return by_guest_id(&SampleKey::guest_pid);
      case SortKey::GuestTid:
        return by_guest_id(&SampleKey::guest_tid);
      case SortKey::Cpu:
        return {by_origin(&SampleKey::cpu)};
      case SortKey::Time:
        return {[](const Row& row) { return rising(row.origin->time); }};
      case SortKey::Parent:
        return {[](const Row& row) { return Rank(0, row.origin->parent); }};
      case SortKey::Dso:
        return {[](const Row& row) { return by_name(row.location->dso); }};
      case SortKey::Symbol:
        return by_function();
      case SortKey::Srcline:
        return by_line();
      case SortKey::Srcfile:
        return {[](const Row& row) { return by_name(row.location->file); }};
      default:
        return by_figure(key);
    }
  }

  static Criterion by_origin(int32_t SampleKey::* id) {
    return [id](const Row& row) { return by_id(row.origin->*id); };
  }

  static Criteria by_guest_id(int32_t SampleKey::* id) {
    return {by_origin(id),
            [id](const Row& row) { return by_id(row.origin->*id < 0 ? 0 : row.origin->vm->pid); }};
  }

  Criteria by_function() const {
    const auto name = [this](const Row& row) {
      const std::string_view text = symbolizer_.name(row.location->function);
      return Rank(text.empty() ? 1 : 0, text);
    };
    return {name, [this](const Row& row) {
              return rising(symbolizer_.function(row.location->function).start);
            }};
  }

  // Code without a line goes by its function.
  Criteria by_line() const {
    Criteria criteria = {[](const Row& row) { return by_name(row.location->position.file); }};
    for (const Criterion& rank : by_function()) {
      criteria.emplace_back(
          [rank](const Row& row) { return row.location->position.file ? Rank() : rank(row); });
    }
    criteria.emplace_back(
        [](const Row& row) { return rising(row.location->position.line_or_offset); });
    return criteria;
  }

  // The heavier first: by the chosen member of a group, then by the others, the leader last.
  Criteria by_figure(SortKey key) const {
    const auto by_member = [key](size_t member) {
      return [key, member](const Row& row) { return falling(row.shares[member].figure(key)); };
    };
    const size_t chosen = settings_.group_sort_index < members_ ? settings_.group_sort_index : 0;
    Criteria criteria = {by_member(chosen)};
    for (size_t step = 1; step <= members_; ++step) {
      if (step % members_ != chosen) criteria.emplace_back(by_member(step % members_));
    }
    if (key == SortKey::OverheadChildren) {
      // A function stands above those that it calls.
      const bool callers_first = settings_.call_graph.order == CallGraphSettings::Order::Caller;
      criteria.emplace_back([callers_first](const Row& row) {
        return callers_first ? falling(row.depth) : rising(row.depth);
      });
    }
    return criteria;
  }

  const HistogramSettings& settings_;
  size_t members_;
  resolve::Symbolizer& symbolizer_;
  Criteria criteria_;
};

}  // namespace

void arrange_rows(std::vector<Row>& rows, const HistogramSettings& settings,
                  resolve::Symbolizer& symbolizer) {
  if (rows.empty()) return;
  RowOrder(settings, rows.front().shares.size(), symbolizer)
      .nest_and_sort(rows, settings.hierarchy ? settings.keys : SortKeys());
}

}  // namespace kvmprof::analysis
