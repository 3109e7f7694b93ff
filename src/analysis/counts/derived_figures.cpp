#include "kvmprof/analysis/counts/derived_figures.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "kvmprof/perfdata/format/clock_event.h"

namespace kvmprof::analysis {
namespace {

using DerivedFigures = std::vector<DerivedFigure>;

// The share that one generic event has of another.
struct ShareRule {
  uint32_t type;
  uint32_t part;
  uint32_t whole;
  std::string_view unit;
  DerivedFigure::Kind kind = DerivedFigure::Kind::Share;
};

constexpr ShareRule load_misses_of(uint32_t cache, std::string_view unit) {
  return {PERF_TYPE_HW_CACHE, cache | uint32_t{PERF_COUNT_HW_CACHE_RESULT_MISS} << 16, cache, unit};
}

constexpr auto kShareRules = std::to_array<ShareRule>({
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES, PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
     "of all branches"},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES, PERF_COUNT_HW_CACHE_REFERENCES,
     "of all cache refs", DerivedFigure::Kind::FineShare},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND, PERF_COUNT_HW_CPU_CYCLES,
     "frontend cycles idle"},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND, PERF_COUNT_HW_CPU_CYCLES,
     "backend cycles idle"},
    load_misses_of(PERF_COUNT_HW_CACHE_L1D, "of all L1-dcache accesses"),
    load_misses_of(PERF_COUNT_HW_CACHE_L1I, "of all L1-icache accesses"),
    load_misses_of(PERF_COUNT_HW_CACHE_LL, "of all LL-cache accesses"),
    load_misses_of(PERF_COUNT_HW_CACHE_DTLB, "of all dTLB cache accesses"),
    load_misses_of(PERF_COUNT_HW_CACHE_ITLB, "of all iTLB cache accesses"),
});

// On a hybrid CPU, the upper half of the config names the kind of core.
bool is_generic(const CountRow& row, uint32_t type, uint32_t config) {
  return row.origin == CountOrigin::Event && row.attr.type == type &&
         static_cast<uint32_t>(row.attr.config) == config;
}

bool counts_cpu_time(const CountRow& row) {
  return row.origin == CountOrigin::Event && perfdata::is_clock_event(row.attr);
}

bool watch_the_same(const CountRow& one, const CountRow& other) {
  using enum perfdata::AttrFlag;
  const auto agree = [&](perfdata::AttrFlag flag) {
    return one.attr.has(flag) == other.attr.has(flag);
  };
  return one.cgroup == other.cgroup && one.attr.config >> 32 == other.attr.config >> 32 &&
         std::ranges::all_of(std::array{ExcludeUser, ExcludeKernel, ExcludeHypervisor, ExcludeIdle,
                                        ExcludeHost, ExcludeGuest},
                             agree);
}

double nanoseconds_of(const CountRow& time) { return time.amount / time.scale; }

DerivedFigure rate_of(double amount, double nanoseconds, std::string_view per) {
  double rate = amount * 1e9 / nanoseconds;
  std::string_view prefix;
  for (const std::string_view larger : {"K", "M", "G"}) {
    if (rate <= 1000) break;
    rate /= 1000;
    prefix = larger;
  }
  return {rate, fmt::format("{}{}", prefix, per)};
}

class FigureDeriver {
 public:
  FigureDeriver(const CountRow& row, const CountBlock& block) : row_(row), block_(block) {}

  DerivedFigures derive() const {
    if (!row_.is_counted() || row_.is_level) return {};
    if (counts_cpu_time(row_) || row_.origin == CountOrigin::GuestTime ||
        row_.origin == CountOrigin::HostTime) {
      return cpus_utilized();
    }
    if (row_.origin == CountOrigin::Kvm) return of_kvm_counter();
    if (is_generic(row_, PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS)) return of_instructions();
    for (const ShareRule& rule : kShareRules) {
      if (is_generic(row_, rule.type, rule.part))
        return share_of(companion(rule.type, rule.whole), rule.unit, rule.kind);
    }
    const double time = cpu_time();
    if (time == 0) return {};
    if (is_generic(row_, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES))
      return {{row_.amount / time, "GHz"}};
    return {rate_of(row_.amount, time, "/sec")};
  }

 private:
  const CountRow* find(const auto& matches) const {
    const auto found = std::ranges::find_if(block_.rows, matches);
    return found == block_.rows.end() ? nullptr : &*found;
  }

  // The amount of another event that was counted in the same way, or zero.
  double companion(uint32_t type, uint32_t config) const {
    const CountRow* const other = find([&](const CountRow& row) {
      return is_generic(row, type, config) && watch_the_same(row, row_);
    });
    return other == nullptr ? 0 : other->amount;
  }

  // A counter for one side of a VM ran only for that side's time.
  double cpu_time() const {
    const bool only_guest = row_.attr.has(perfdata::AttrFlag::ExcludeHost);
    const CountOrigin side = only_guest ? CountOrigin::GuestTime : CountOrigin::HostTime;
    const CountRow* time = nullptr;
    if (only_guest != row_.attr.has(perfdata::AttrFlag::ExcludeGuest))
      time = find([&](const CountRow& row) { return row.origin == side; });
    if (time == nullptr) {
      time = find(
          [&](const CountRow& row) { return counts_cpu_time(row) && row.cgroup == row_.cgroup; });
    }
    return time == nullptr ? 0 : nanoseconds_of(*time);
  }

  DerivedFigures cpus_utilized() const {
    if (block_.elapsed == 0) return {};
    return {{nanoseconds_of(row_) / static_cast<double>(block_.elapsed), "CPUs utilized"}};
  }

  DerivedFigures share_of(double whole, std::string_view unit,
                          DerivedFigure::Kind kind = DerivedFigure::Kind::Share) const {
    if (whole == 0) return {};
    return {{100 * row_.amount / whole, std::string(unit), kind}};
  }

  DerivedFigures of_instructions() const {
    const double cycles = companion(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);
    const double stalls =
        std::max(companion(PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
                 companion(PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND));
    DerivedFigures figures;
    if (cycles > 0)
      figures.push_back({row_.amount / cycles, "insn per cycle", DerivedFigure::Kind::Ratio});
    if (stalls > 0 && row_.amount > 0) {
      figures.push_back(
          {stalls / row_.amount, "stalled cycles per insn", DerivedFigure::Kind::Ratio});
    }
    return figures;
  }

  double kvm_amount(std::string_view name) const {
    const CountRow* const other = find([&](const CountRow& row) {
      return row.origin == CountOrigin::Kvm && row.name.substr(kKvmRowPrefix.size()) == name;
    });
    return other == nullptr ? 0 : other->amount;
  }

  DerivedFigures of_kvm_counter() const {
    const std::string_view name = std::string_view(row_.name).substr(kKvmRowPrefix.size());
    // A halted vCPU sleeps, but one that polls keeps its CPU.
    if (name.ends_with("_ns"))
      return name.starts_with("halt_poll_") ? cpus_utilized() : DerivedFigures();
    if (name.ends_with("_exits") && kvm_amount("exits") > 0)
      return share_of(kvm_amount("exits"), "of all exits");
    if (name == "halt_successful_poll" && kvm_amount("halt_attempted_poll") > 0)
      return share_of(kvm_amount("halt_attempted_poll"), "of all polls");
    if (block_.elapsed == 0) return {};
    return {rate_of(row_.amount, static_cast<double>(block_.elapsed), "/sec elapsed")};
  }

  const CountRow& row_;
  const CountBlock& block_;
};

}  // namespace

std::vector<DerivedFigure> derive_figures(const CountRow& row, const CountBlock& block) {
  return FigureDeriver(row, block).derive();
}

}  // namespace kvmprof::analysis
