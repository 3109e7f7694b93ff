#include "vm_tally.h"

#include <algorithm>
#include <array>

#include "kvmprof/base/os/cpu_time.h"
#include "kvmprof/counting/counting_counters.h"

namespace kvmprof::counting {
namespace {

constexpr std::array kUsualKvmCounters{"exits",
                                       "io_exits",
                                       "mmio_exits",
                                       "irq_exits",
                                       "halt_exits",
                                       "signal_exits",
                                       "halt_attempted_poll",
                                       "halt_successful_poll",
                                       "halt_poll_success_ns",
                                       "halt_poll_fail_ns",
                                       "pf_taken",
                                       "pf_fixed",
                                       "insn_emulation",
                                       "irq_injections"};

}  // namespace

VmTally::VmTally(int pid, const std::vector<std::string>& names, kvm::KvmStatisticsReader& reader,
                 Diagnostics& diagnostics)
    : pid_(pid), reader_(reader), names_(names) {
  add_helper(pid);
  const kvm::KvmStatistics all = reader.read(pid);
  if (all.empty()) diagnostics.count(kKvmCountersOutOfReach);
  if (std::ranges::count(names, "all") > 0) {
    names_.clear();
    for (const auto& [name, statistic] : all) names_.push_back(name);
  }
  if (names_.empty()) names_.assign(kUsualKvmCounters.begin(), kUsualKvmCounters.end());
  for (const auto& [name, statistic] : all) {
    if (std::ranges::count(names_, name) > 0)
      counters_[name] = {{.last = statistic.value}, statistic.is_level};
  }
  advance(false);
}

bool VmTally::add_helper(int pid) {
  return cpu_times_.try_emplace(pid, kvm::Gains{.last = process_cpu_time(pid)}).second;
}

void VmTally::advance(bool was_counting) {
  const std::chrono::nanoseconds guest = kvm::guest_time_of(pid_);
  guest_time_.advance(std::max(static_cast<uint64_t>(guest.count()), guest_time_.last),
                      was_counting);
  for (auto& [pid, time] : cpu_times_)
    time.advance(std::max(process_cpu_time(pid), time.last), was_counting);
  if (counters_.empty()) return;
  for (const auto& [name, statistic] : reader_.read(pid_, names_)) {
    if (const auto known = counters_.find(name); known != counters_.end())
      known->second.first.advance(statistic.value, was_counting);
  }
}

void VmTally::add_rows(analysis::CountBlock& block) const {
  using enum analysis::CountOrigin;
  const auto raw = [&](uint64_t value) {
    return analysis::RawCount{value, block.elapsed, block.elapsed};
  };
  const auto time_row = [&](const char* name, analysis::CountOrigin origin, uint64_t time) {
    return analysis::CountRow{.name = name,
                              .origin = origin,
                              .unit = "msec",
                              .scale = 1e-6,
                              .sources = 1,
                              .raw = raw(time)};
  };
  uint64_t cpu_time = 0;
  for (const auto& [pid, time] : cpu_times_) cpu_time += time.sum;
  // Guest time comes in whole ticks, so it may be ahead.
  const uint64_t guest_time = std::min(guest_time_.sum, cpu_time);
  block.rows.insert(block.rows.begin(), {time_row("guest_time", GuestTime, guest_time),
                                         time_row("host_time", HostTime, cpu_time - guest_time)});
  for (const std::string& name : names_) {
    const auto known = counters_.find(name);
    analysis::CountRow& row = block.rows.emplace_back(
        analysis::CountRow{.name = std::string(analysis::kKvmRowPrefix) + name,
                           .origin = Kvm,
                           .unit = name.ends_with("_ns") ? "ns" : "",
                           .is_supported = known != counters_.end(),
                           .sources = 1});
    if (!row.is_supported) continue;
    const auto& [gains, is_level] = known->second;
    row.is_level = is_level;
    row.raw = raw(is_level ? gains.last : gains.sum);
  }
}

}  // namespace kvmprof::counting
