#include "traces/trace_plan.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <bit>

#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/resolve/trace_detail.h"

namespace kvmprof::resolve {
namespace {

// The words of Intel PT's AUXTRACE_INFO. Old recordings have only the first ten.
enum class PtInfo : uint8_t {
  PmuType,
  TimeShift,
  TimeMultiplier,
  TimeZero,
  HasTimeZero,
  TscBit,
  NoReturnCompressionBit,
  Switches,
  Snapshots,
  PerCpu,
  MtcBit,
  MtcPeriodBits,
  TscTicks,
  CrystalTicks,
  CycBit,
  NominalRatio,
};

// Bits of the event's config, as of the register IA32_RTIT_CTL.
constexpr uint64_t kChoosesBranchBit = 1 << 0;
constexpr uint64_t kPowerEventsBit = 1 << 4;
constexpr uint64_t kBranchBit = 1 << 13;

uint64_t info_word(const perfdata::AuxTraces& traces, PtInfo word) {
  const auto index = static_cast<size_t>(word);
  return index < traces.info.size() ? traces.info[index] : 0;
}

void read_setup(const perfdata::Attr& attr, TracePlan& plan) {
  using enum PtInfo;
  const auto info = [&](PtInfo word) { return info_word(plan.traces, word); };
  const bool converts = info(TimeShift) < 64 && info(TimeMultiplier) != 0;
  if (converts) plan.clock = {info(TimeShift), info(TimeMultiplier), info(TimeZero)};
  plan.has_time = converts && info(HasTimeZero) != 0 && (attr.config & info(TscBit)) != 0 &&
                  attr.samples(PERF_SAMPLE_TIME) && !attr.has(perfdata::AttrFlag::UseClockId) &&
                  !plan.settings.ignores_time;
  plan.has_snapshots = info(Snapshots) != 0;
  // 1 stands for the tracepoint sched_switch, which served before Linux 4.3.
  plan.follows_switches = plan.has_time && info(PerCpu) != 0 && info(Switches) > 1;

  const uint64_t period_bits = info(MtcPeriodBits);
  const uint64_t mtc_shift =
      period_bits == 0 ? 0 : (attr.config & period_bits) >> std::countr_zero(period_bits);
  plan.format = {.compresses_returns = (attr.config & info(NoReturnCompressionBit)) == 0,
                 .mtc_shift = static_cast<uint8_t>(mtc_shift & 15),
                 .tsc_ticks = static_cast<uint32_t>(info(TscTicks)),
                 .crystal_ticks = static_cast<uint32_t>(info(CrystalTicks)),
                 .nominal_ratio = static_cast<uint8_t>(info(NominalRatio))};
}

perfdata::Attr common_attr(const perfdata::Attr& traced, const TracePlan& plan) {
  using enum perfdata::AttrFlag;
  perfdata::Attr attr{.type = PERF_TYPE_HARDWARE,
                      .period_or_frequency = 1,
                      .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_PERIOD};
  if (plan.has_time) attr.sample_type |= PERF_SAMPLE_TIME;
  if (info_word(plan.traces, PtInfo::PerCpu) != 0) attr.sample_type |= PERF_SAMPLE_CPU;
  for (const auto flag : {ExcludeUser, ExcludeKernel, ExcludeHypervisor, ExcludeHost, ExcludeGuest})
    attr.set(flag, traced.has(flag));
  return attr;
}

// In perf's order, and with its names. The first of them will have the index `first`.
std::vector<perfdata::Event> make_events(perfdata::Attr attr, size_t first, TracePlan& plan) {
  const TraceSettings& wanted = plan.settings;
  std::vector<perfdata::Event> events;
  const auto add = [&](const std::string& name = {}) {
    const size_t index = first + events.size();
    events.push_back({.attr = attr,
                      .name = name.empty() ? perfdata::name_from_attr(attr) : name,
                      .leader = index,
                      .is_from_trace = true});
    return index;
  };
  attr.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS;
  if (wanted.branches) {
    plan.branches = add();
    events.back().attr.sample_type |= PERF_SAMPLE_ADDR;
  }
  if (wanted.stack_depth > 0) attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
  if (wanted.last_branches > 0) attr.sample_type |= PERF_SAMPLE_BRANCH_STACK;
  attr.config = PERF_COUNT_HW_INSTRUCTIONS;
  if (wanted.instructions) plan.instructions = add();
  if (wanted.transactions) plan.transactions = add("transactions");
  attr.type = kSynthesizedType;
  if (wanted.writes) plan.writes = add("ptwrite");
  if (wanted.power) plan.frequencies = add("cbr");
  if (wanted.power) plan.sync_points = add("psb");
  return events;
}

}  // namespace

std::optional<TracePlan> plan_traces(perfdata::RecordSource& source,
                                     const std::optional<TraceSettings>& settings,
                                     Diagnostics& diagnostics) {
  if (!settings) return std::nullopt;
  TracePlan plan{.settings = *settings, .traces = source.find_traces()};
  const std::vector<perfdata::Event>& events = source.metadata().events;
  const auto traced = std::ranges::find(events, info_word(plan.traces, PtInfo::PmuType),
                                        [](const perfdata::Event& it) { return it.attr.type; });
  if (plan.traces.kind != perfdata::AuxTraces::kIntelPt || traced == events.end() ||
      plan.traces.pieces.empty() || events.size() > UINT16_MAX / 2) {
    diagnostics.count(kNoTraceToDecode);
    return std::nullopt;
  }
  const perfdata::Attr attr = traced->attr;
  if ((attr.config & (kChoosesBranchBit | kBranchBit)) == kChoosesBranchBit) {
    diagnostics.count(kTraceLacksBranches);
    return std::nullopt;
  }
  read_setup(attr, plan);
  if (info_word(plan.traces, PtInfo::PerCpu) != 0 && !plan.follows_switches)
    diagnostics.count(kTraceLacksSwitches);
  if (settings->power && (attr.config & kPowerEventsBit) != 0)
    diagnostics.count(kSleepStatesSkipped);
  source.adopt_traces(make_events(common_attr(attr, plan), events.size(), plan));
  return plan;
}

}  // namespace kvmprof::resolve
