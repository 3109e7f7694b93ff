#include "row_order.h"

#include <compare>

namespace kvmprof {
namespace {

std::strong_ordering compare_names(Name a, Name b) {
  if (a == b) return std::strong_ordering::equal;
  return a && b ? *a <=> *b : (a == nullptr) <=> (b == nullptr);
}

std::strong_ordering compare_functions(FunctionId a, FunctionId b, Symbolizer& symbolizer) {
  const std::string_view name_a = symbolizer.name(a);
  const std::string_view name_b = symbolizer.name(b);
  return std::tuple(name_a.empty(), name_a, symbolizer.function(a).start) <=>
         std::tuple(name_b.empty(), name_b, symbolizer.function(b).start);
}

std::strong_ordering compare_by(SortKey key, const Row& a, const Row& b, Symbolizer& symbolizer) {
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
    case SortKey::Cpu:
      return a.origin.cpu <=> b.origin.cpu;
    case SortKey::Dso:
      return compare_names(a.location.dso, b.location.dso);
    case SortKey::Symbol:
      return compare_functions(a.location.function, b.location.function, symbolizer);
    case SortKey::Srcline: {
      const auto order = compare_names(a.location.position.file, b.location.position.file);
      return std::is_neq(order)
                 ? order
                 : a.location.position.line_or_offset <=> b.location.position.line_or_offset;
    }
    case SortKey::Srcfile:
      return compare_names(a.location.file, b.location.file);
  }
  return std::strong_ordering::equal;
}

template <typename Period>
std::strong_ordering heavier_first(const Row& a, const Row& b, Period period) {
  for (size_t member = 0; member < a.shares.size(); ++member) {
    const auto order = period(b.shares[member]) <=> period(a.shares[member]);
    if (std::is_neq(order)) return order;
  }
  return std::strong_ordering::equal;
}

}  // namespace

void sort_rows(std::vector<Row>& rows, const HistogramSettings& settings, Symbolizer& symbolizer) {
  const bool callers_first = settings.call_graph.order == CallGraphSettings::Order::Caller;
  std::ranges::stable_sort(rows, [&](const Row& a, const Row& b) {
    auto order = std::strong_ordering::equal;
    if (settings.children) {
      order = heavier_first(a, b, [](const Row::Share& share) { return share.with_children; });
      // A function stands above those that it calls.
      if (std::is_eq(order)) order = callers_first ? b.depth <=> a.depth : a.depth <=> b.depth;
    }
    if (std::is_eq(order)) {
      order = heavier_first(a, b, [](const Row::Share& share) { return share.self.period; });
    }
    for (auto key = settings.keys.begin(); std::is_eq(order) && key != settings.keys.end(); ++key) {
      order = compare_by(*key, a, b, symbolizer);
    }
    return std::is_lt(order);
  });
}

}  // namespace kvmprof
