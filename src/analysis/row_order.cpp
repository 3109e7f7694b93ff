#include "row_order.h"

#include <compare>

namespace kvmprof {
namespace {

using Order = std::strong_ordering;

Order compare_names(Name a, Name b) {
  if (a == b) return Order::equal;
  return a && b ? *a <=> *b : (a == nullptr) <=> (b == nullptr);
}

Order compare_guest_ids(const Origin& a, const Origin& b, int32_t Origin::* id) {
  const Order by_number = a.*id <=> b.*id;
  return std::is_neq(by_number) || a.*id < 0 ? by_number : a.vm->pid <=> b.vm->pid;
}

class RowOrder {
 public:
  RowOrder(const HistogramSettings& settings, Symbolizer& symbolizer)
      : settings_(settings), symbolizer_(symbolizer), keys_(settings.order) {
    if (keys_.empty() && settings.children) keys_.push_back(SortKey::OverheadChildren);
    add_keys(keys_, {SortKey::Overhead});
    add_keys(keys_, settings.keys);
  }

  // Rows are large, so it is their addresses that are sorted.
  void sort(std::vector<Row>& rows, const SortKeys& keys) const {
    std::vector<Row*> order;
    order.reserve(rows.size());
    for (Row& row : rows) order.push_back(&row);
    std::ranges::stable_sort(order, [&](const Row* a, const Row* b) {
      for (const SortKey key : keys) {
        if (const Order by_key = compare(key, *a, *b); std::is_neq(by_key))
          return std::is_lt(by_key);
      }
      return false;
    });
    std::vector<Row> sorted;
    sorted.reserve(rows.size());
    for (Row* row : order) sorted.push_back(std::move(*row));
    rows = std::move(sorted);
  }

  // Makes a row for each value of the first key, with the rows of the further keys below it.
  void nest_and_sort(std::vector<Row>& rows, std::span<const SortKey> levels) const {
    if (levels.size() > 1) {
      sort(rows, {levels.front()});
      std::vector<Row> heads;
      for (Row& row : rows) {
        if (heads.empty() || std::is_neq(compare(levels.front(), heads.back(), row))) {
          heads.push_back({.origin = row.origin,
                           .location = row.location,
                           .frame = row.frame,
                           .shares = std::vector<Row::Share>(row.shares.size())});
        }
        for (size_t member = 0; member < row.shares.size(); ++member) {
          heads.back().shares[member] += row.shares[member];
        }
        heads.back().below.push_back(std::move(row));
      }
      for (Row& head : heads) nest_and_sort(head.below, levels.subspan(1));
      rows = std::move(heads);
    }
    sort(rows, keys_);
  }

 private:
  Order compare(SortKey key, const Row& a, const Row& b) const {
    switch (key) {
      case SortKey::Vm:
        return machine_label(a.origin.vm) <=> machine_label(b.origin.vm);
      case SortKey::Vcpu:
        return a.origin.vcpu <=> b.origin.vcpu;
      case SortKey::Comm:
        return compare_names(a.origin.comm, b.origin.comm);
      case SortKey::Pid:
      case SortKey::Tid:
        return a.origin.tid <=> b.origin.tid;
      case SortKey::Tgid:
        return a.origin.pid <=> b.origin.pid;
      case SortKey::GuestPid:
        return compare_guest_ids(a.origin, b.origin, &Origin::guest_pid);
      case SortKey::GuestTid:
        return compare_guest_ids(a.origin, b.origin, &Origin::guest_tid);
      case SortKey::Cpu:
        return a.origin.cpu <=> b.origin.cpu;
      case SortKey::Time:
        return a.origin.time <=> b.origin.time;
      case SortKey::Parent:
        return a.origin.parent <=> b.origin.parent;
      case SortKey::Dso:
        return compare_names(a.location.dso, b.location.dso);
      case SortKey::Symbol:
        return compare_functions(a.location.function, b.location.function);
      case SortKey::Srcline:
        return compare_lines(a.location, b.location);
      case SortKey::Srcfile:
        return compare_names(a.location.file, b.location.file);
      default:
        return compare_figures(key, a, b);
    }
  }

  Order compare_functions(FunctionId a, FunctionId b) const {
    const std::string_view name_a = symbolizer_.name(a);
    const std::string_view name_b = symbolizer_.name(b);
    return std::tuple(name_a.empty(), name_a, symbolizer_.function(a).start) <=>
           std::tuple(name_b.empty(), name_b, symbolizer_.function(b).start);
  }

  Order compare_lines(const Location& a, const Location& b) const {
    Order order = compare_names(a.position.file, b.position.file);
    if (std::is_eq(order) && !a.position.file) order = compare_functions(a.function, b.function);
    return std::is_neq(order) ? order : a.position.line_or_offset <=> b.position.line_or_offset;
  }

  // The heavier first: by the chosen member of a group, then by the others, the leader last.
  Order compare_figures(SortKey key, const Row& a, const Row& b) const {
    const size_t members = a.shares.size();
    const auto by_member = [&](size_t member) {
      return b.shares[member].figure(key) <=> a.shares[member].figure(key);
    };
    Order order = by_member(settings_.group_sort_index < members ? settings_.group_sort_index : 0);
    for (size_t step = 1; std::is_eq(order) && step <= members; ++step)
      order = by_member(step % members);
    if (std::is_neq(order) || key != SortKey::OverheadChildren) return order;
    // A function stands above those that it calls.
    const bool callers_first = settings_.call_graph.order == CallGraphSettings::Order::Caller;
    return callers_first ? b.depth <=> a.depth : a.depth <=> b.depth;
  }

  const HistogramSettings& settings_;
  Symbolizer& symbolizer_;
  SortKeys keys_;
};

}  // namespace

void arrange_rows(std::vector<Row>& rows, const HistogramSettings& settings,
                  Symbolizer& symbolizer) {
  RowOrder(settings, symbolizer)
      .nest_and_sort(rows, settings.hierarchy ? settings.keys : SortKeys());
}

}  // namespace kvmprof
