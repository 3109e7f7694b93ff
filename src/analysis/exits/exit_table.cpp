#include "kvmprof/analysis/exits/exit_table.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

uint64_t figure_of(const Durations& times, ExitOrder order) {
  const std::array by_order = {times.count(), times.total(), times.shortest(),
                               times.total() / times.count(), times.longest()};
  return by_order[index_of(order)];
}

// perf lists equal rows as its hash table holds them: by chain, and there the newest first.
uint64_t chain_in_perf(const ExitGroup& group) {
  constexpr uint64_t kChains = 4096;
  return (group.access ? group.access->address : group.reason ? group.reason->code : 0) % kChains;
}

}  // namespace

ExitKey key_for(KvmEventKind kind) {
  if (kind == KvmEventKind::Mmio) return ExitKey::Address;
  if (kind == KvmEventKind::Port) return ExitKey::Port;
  return kind == KvmEventKind::Msr ? ExitKey::Msr : ExitKey::Reason;
}

ExitRow& ExitRows::row_of(const ExitGroup& group) {
  const size_t row = groups_.intern(group);
  if (row == rows_.size()) rows_.emplace_back().group = group;
  return rows_[row];
}

void ExitRows::add(const ExitGroup& group, const ExitTime& time) {
  ExitRow& row = row_of(group);
  row.times.add(time.whole);
  row.in_vmm += time.in_vmm;
  row.stolen += time.stolen;
  ++count_;
  total_ += time.whole;
}

void ExitRows::add(const ExitGroup& group, const ExitRow& other) {
  ExitRow& row = row_of(group);
  row.times.add(other.times);
  row.in_vmm += other.in_vmm;
  row.stolen += other.stolen;
  count_ += other.times.count();
  total_ += other.times.total();
}

ExitTable::ExitTable(const std::vector<ExitKey>& keys, const std::vector<std::string>& label_keys,
                     resolve::SymbolStore& store)
    : store_(store) {
  for (const ExitKey key : keys) keys_ |= 1U << index_of(key);
  perfdata::Metadata told_apart;
  if (has(ExitKey::Host)) told_apart.hostname = store.metadata().hostname;
  for (const perfdata::RecordingLabel& label : store.metadata().labels) {
    if (has(ExitKey::Labels) || std::ranges::count(label_keys, label.key) > 0)
      told_apart.labels.push_back(label);
  }
  origin_ = origins_.of(told_apart);
}

void ExitTable::add(const GuestExit& exit, const ExitTime& time) {
  ExitGroup group{.origin = origin_};
  if (has(ExitKey::Vm)) group.vm = exit.vm;
  if (has(ExitKey::Vcpu)) group.vcpu = exit.vcpu;
  if (has(ExitKey::Reason)) group.reason = exit.reason;
  if (has(ExitKey::Symbol) && exit.reason) {
    const NamedSite& site = site_of(exit);
    group.function = site.function;
    group.is_named = site.is_named;
  }
  if (exit.access && has(key_for(exit.access->kind))) group.access = exit.access;
  group.device = exit.device;
  group.comm = exit.comm;

  ExitRows::add(group, time);
  if (!exit.comm) ++without_comm_;
}

// Names rather than functions, so that the rows of guests with different kernels add up.
const ExitTable::NamedSite& ExitTable::site_of(const GuestExit& exit) {
  if (index_of(exit.frame) >= sites_.size()) sites_.resize(index_of(exit.frame) + 1);
  NamedSite& site = sites_[index_of(exit.frame)];
  if (!site.function) {
    resolve::Symbolizer& symbolizer = store_.symbolizer();
    const resolve::FunctionId function = symbolizer.site(exit.frame).function;
    const std::string_view name = symbolizer.name(function);
    site = {.function = names_.intern(name.empty() ? fmt::format("{:#018x}", exit.address) : name),
            .is_named = !name.empty(),
            .in_kernel = perfdata::is_kernel(symbolizer.function(function).mode)};
  }
  if (site.is_named) return site;
  ++(!site.in_kernel               ? unnamed_elsewhere_
     : exit.vm->has_kernel_symbols ? outside_symbols_
                                   : unnamed_in_kernels_);
  return site;
}

std::vector<const ExitRow*> ExitRows::rows(ExitOrder order, size_t most) const {
  std::vector<const ExitRow*> sorted;
  sorted.reserve(rows_.size());
  for (const ExitRow& row : rows_ | std::views::reverse) sorted.push_back(&row);
  std::ranges::stable_sort(sorted, {}, [&](const ExitRow* row) {
    return std::pair(UINT64_MAX - figure_of(row->times, order), chain_in_perf(row->group));
  });
  sorted.resize(std::min(sorted.size(), most));
  return sorted;
}

void ExitTable::note_unnamed_exits(Diagnostics& diagnostics) const {
  const auto note = [&](const Counter<double>& counter, uint64_t exits) {
    if (const double share = percent(exits, count()); share >= 1) diagnostics.count(counter, share);
  };
  note(kUnnamedKernelExits, unnamed_in_kernels_);
  note(kExitsOutsideSymbols, outside_symbols_);
  note(kUnnamedUserExits, unnamed_elsewhere_);
}

}  // namespace kvmprof::analysis
