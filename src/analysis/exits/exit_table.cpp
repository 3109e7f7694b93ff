#include "kvmprof/analysis/exits/exit_table.h"

#include <algorithm>
#include <ranges>

#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

uint64_t figure_of(const Durations& times, ExitOrder order) {
  switch (order) {
    case ExitOrder::Total:
      return times.total();
    case ExitOrder::Shortest:
      return times.shortest();
    case ExitOrder::Mean:
      return times.total() / times.count();
    case ExitOrder::Longest:
      return times.longest();
    default:
      return times.count();
  }
}

// perf lists equal rows as its hash table holds them: by chain, and there the newest first.
uint64_t chain_in_perf(const ExitGroup& group) {
  constexpr uint64_t kChains = 4096;
  return (group.access ? group.access->place : group.reason ? group.reason->code : 0) % kChains;
}

}  // namespace

ExitKey key_for(KvmEventKind kind) {
  switch (kind) {
    case KvmEventKind::Mmio:
      return ExitKey::Address;
    case KvmEventKind::Port:
      return ExitKey::Port;
    case KvmEventKind::Msr:
      return ExitKey::Msr;
    default:
      return ExitKey::Reason;
  }
}

ExitTable::ExitTable(const std::vector<ExitKey>& keys, resolve::SymbolStore& store)
    : store_(store) {
  for (const ExitKey key : keys) keys_ |= 1U << index_of(key);
}

void ExitTable::add(const GuestExit& exit, uint64_t time) {
  ExitGroup group;
  if (has(ExitKey::Vm)) group.vm = exit.vm;
  if (has(ExitKey::Vcpu)) group.vcpu = exit.vcpu;
  if (has(ExitKey::Reason)) group.reason = exit.reason;
  if (has(ExitKey::Symbol) && exit.reason) group.function = function_of(exit);
  if (exit.access && has(key_for(exit.access->kind))) group.access = exit.access;

  const size_t row = groups_.intern(group);
  if (row == rows_.size()) rows_.push_back({group, {}});
  rows_[row].times.add(time);
  ++count_;
  total_ += time;
}

// Names rather than functions, so that the rows of guests with different kernels add up.
Name ExitTable::function_of(const GuestExit& exit) {
  if (index_of(exit.frame) >= places_.size()) places_.resize(index_of(exit.frame) + 1);
  Place& place = places_[index_of(exit.frame)];
  if (!place.function) {
    resolve::Symbolizer& symbolizer = store_.symbolizer();
    const resolve::FunctionId function = symbolizer.site(exit.frame).function;
    const std::string_view name = symbolizer.name(function);
    place = {.function = names_.intern(name.empty() ? fmt::format("{:#018x}", exit.address) : name),
             .is_named = !name.empty(),
             .in_kernel = perfdata::is_kernel(symbolizer.function(function).mode)};
  }
  if (!place.is_named) ++(place.in_kernel ? unnamed_in_kernels_ : unnamed_elsewhere_);
  return place.function;
}

std::vector<const ExitRow*> ExitTable::rows(ExitOrder order) const {
  std::vector<const ExitRow*> sorted;
  sorted.reserve(rows_.size());
  for (const ExitRow& row : rows_ | std::views::reverse) sorted.push_back(&row);
  std::ranges::stable_sort(sorted, {}, [&](const ExitRow* row) {
    return std::pair(UINT64_MAX - figure_of(row->times, order), chain_in_perf(row->group));
  });
  return sorted;
}

void ExitTable::note_unnamed_exits(Diagnostics& diagnostics) const {
  const auto note = [&](uint64_t exits, std::string_view where_and_remedy) {
    const double share = percent(exits, count_);
    if (share >= 1)
      diagnostics.add("{:.1f}% of the exits have no name, in {}", share, where_and_remedy);
  };
  note(unnamed_in_kernels_, "guest kernels: record with --vm, or pass --guestkallsyms");
  note(unnamed_elsewhere_,
       "guest programs: an exit does not tell its process; for a guest with no OS, pass "
       "--guest-code or --guestvmlinux");
}

}  // namespace kvmprof::analysis
