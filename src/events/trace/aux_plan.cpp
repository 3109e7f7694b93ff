#include "kvmprof/events/trace/aux_plan.h"

#include <cpuid.h>
#include <linux/perf_event.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/events_counters.h"
#include "kvmprof/events/open/event_plan.h"
#include "kvmprof/events/open/kernel_limits.h"
#include "kvmprof/events/open/perf_event_open.h"
#include "kvmprof/events/rings/ring.h"

#include "trace/intel_pt_terms.h"

namespace kvmprof::events {
namespace {

constexpr size_t kAmpleAuxBuffer = size_t{4} << 20;
constexpr size_t kAmpleAuxRing = size_t{512} << 10;
constexpr size_t kFrugalAuxBuffer = size_t{128} << 10;
constexpr size_t kFrugalAuxRing = size_t{64} << 10;

void refuse_without_trace(const EventPlan& plan, const AuxSettings& settings,
                          std::span<const Pmu> pmus) {
  const auto bts = std::ranges::find(pmus, "intel_bts", &Pmu::name);
  bool has_samples = settings.sample_size > 0;
  for (const PlannedEvent& event : plan.events) {
    if (bts != pmus.end() && event.attr.type == bts->type)
      fail_usage("traces of intel_bts are not recorded; use intel_pt//");
    has_samples |= event.terms.aux_sample_size > 0U;
  }
  if (settings.snapshots) fail_usage("--snapshot is of a hardware trace; add -e intel_pt//");
  if (has_samples) fail_usage("--aux-sample needs a trace, as in -e '{{intel_pt//,cycles}}'");
}

void check_company(const EventPlan& plan, size_t index) {
  const PlannedEvent& trace = plan.events[index];
  if (std::ranges::count_if(plan.events, &PlannedEvent::is_trace) > 1)
    fail_usage("a CPU has one trace, so there can be only one intel_pt event");
  if (trace.leader != index) fail_usage("intel_pt must come first in its group");
  if (trace.attr.samples(PERF_SAMPLE_READ))
    fail_usage("intel_pt has no samples for the modifier S");
  if (trace.attr.has(perfdata::AttrFlag::UseClockId)) {
    fail_usage(
        "a trace's times fit only perf's own clock, which rules out -k, --vm and --off-cpu; trace "
        "a VM with -p and its VMM's pid");
  }
}

// The options for samples are for the other events.
void strip_samples(perfdata::Attr& attr, bool per_thread) {
  attr.sample_type &= PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU |
                      PERF_SAMPLE_IDENTIFIER;
  if (!per_thread) attr.sample_type |= PERF_SAMPLE_CPU;
  attr.period_or_frequency = 1;
  attr.branch_sample_type = attr.sample_regs_user = attr.sample_regs_intr = 0;
  attr.sample_stack_user = attr.sample_max_stack = 0;
  using enum perfdata::AttrFlag;
  for (const auto flag : {Frequency, ExcludeCallchainKernel, ExcludeCallchainUser, DeferCallchain})
    attr.set(flag, false);
}

// Returns the largest size.
size_t put_trace_into_samples(EventPlan& plan, size_t trace, uint32_t usual_size) {
  uint32_t largest = 0;
  for (PlannedEvent& event : plan.events) {
    const bool is_member = event.leader == trace && !event.is_trace;
    const uint32_t size = event.terms.aux_sample_size.value_or(is_member ? usual_size : 0);
    if (size == 0) continue;
    if (!is_member)
      fail_usage("aux-sample-size is for the events that follow intel_pt in its group");
    event.attr.sample_type |= PERF_SAMPLE_AUX;
    event.attr.aux_sample_size = size;
    largest = std::max(largest, size);
  }
  if (usual_size > 0 && largest == 0)
    fail_usage(
        "--aux-sample needs an event in the trace's group, as in -e '{{intel_pt//,cycles}}'");
  return largest;
}

// `part` is how much is read at once from a buffer that is overwritten, if the user said.
void choose_sizes(AuxPlan& aux, const SamplingSettings& sampling, size_t part) {
  aux.is_frugal = geteuid() != 0 && perf_sysctl("paranoid") >= 0;
  aux.ring_size = sampling.ring_size.value_or(aux.is_frugal ? kFrugalAuxRing : kAmpleAuxRing);
  const size_t usual = aux.is_frugal ? kFrugalAuxBuffer : kAmpleAuxBuffer;
  aux.buffer_size = sampling.aux.buffer_size.value_or(
      part == 0 ? usual : std::bit_ceil(std::max(part, page_size())));
  if (part > aux.buffer_size) {
    fail_usage("cannot take {} of trace from a buffer of {}; raise the second size of -m",
               human_size(part), human_size(aux.buffer_size));
  }
  if (aux.kept == AuxPlan::Kept::Whole && aux.buffer_size < 2 * page_size())
    fail_usage("a trace needs a buffer of two pages or more; raise the second size of -m");
  if (aux.snapshots.size == 0) aux.snapshots.size = aux.buffer_size;
}

// Decoding begins at a PSB packet.
void note_rare_sync_points(const AuxPlan& aux, const perfdata::Attr& attr, size_t part,
                           Diagnostics& diagnostics) {
  const uint64_t bits = bits_of_term(aux.pmu, "psb_period");
  const uint64_t period = bits == 0 ? 0 : (attr.config & bits) >> std::countr_zero(bits);
  const uint64_t distance = uint64_t{2048} << (period & 15);
  if (part <= distance) diagnostics.count(kTracePartsTooShort, part, distance);
}

// Whole CPUs also tell of the switch away from a target, which a decoder needs for the kernel.
void add_trace_switches(EventPlan& plan, AuxPlan& aux, const Targets& targets) {
  using enum perfdata::AttrFlag;
  const perfdata::Attr& traced = plan.events[aux.event].attr;
  PlannedEvent event;
  event.name = "dummy:u";
  event.role = EventRole::TraceSwitch;
  event.leader = plan.events.size();
  event.attr = idle_event_like(traced);
  event.attr.sample_type |= PERF_SAMPLE_IP;
  event.attr.period_or_frequency = 1;
  const EventTarget a_cpu{.tid = TargetThread::kEveryThread, .cpu = targets.cpus.front()};
  const bool may_watch_cpus = static_cast<bool>(open_perf_event(idle_event_like({}), a_cpu));
  aux.switches = may_watch_cpus ? AuxPlan::Switches::OfWholeCpus : AuxPlan::Switches::OfTargets;
  event.whole_cpus = may_watch_cpus && targets.kind != Targets::Kind::Cpus;
  if (may_watch_cpus && !traced.has(ExcludeKernel)) {
    perfdata::Attr poking = idle_event_like({});
    poking.set(TextPoke);  // Linux 5.9
    event.attr.set(TextPoke, static_cast<bool>(open_perf_event(poking)));
  }
  event.attr.set(Inherit, traced.has(Inherit));
  event.attr.set(ContextSwitch);
  event.attr.set(Disabled, false);
  // A decoder would take a second kind of switch records for an error.
  plan.events.front().attr.set(ContextSwitch, false);
  plan.events.push_back(std::move(event));
}

}  // namespace

void plan_aux(EventPlan& plan, const SamplingSettings& sampling, const Targets& targets,
              const KernelFolders& folders, Diagnostics& diagnostics) {
  const std::vector<Pmu> pmus = read_pmus(folders.sysfs);
  const auto trace = std::ranges::find_if(plan.events, &PlannedEvent::is_trace);
  const auto pmu = std::ranges::find(pmus, kIntelPtPmu, &Pmu::name);
  if (trace == plan.events.end() || pmu == pmus.end())
    return refuse_without_trace(plan, sampling.aux, pmus);

  AuxPlan aux{.event = static_cast<size_t>(trace - plan.events.begin()),
              .pmu = *pmu,
              .snapshots = sampling.aux.snapshots.value_or(AuxSettings::Snapshots()),
              .per_thread = targets.per_thread};
  check_company(plan, aux.event);
  trace->role = EventRole::Trace;
  perfdata::Attr& attr = trace->attr;
  strip_samples(attr, aux.per_thread);
  // Without this bit the kernel would refuse the one for branches.
  attr.config |= bits_of_term(*pmu, "pt");
  check_intel_pt_terms(*pmu, attr);

  const size_t in_samples = put_trace_into_samples(plan, aux.event, sampling.aux.sample_size);
  if (in_samples > 0) {
    if (sampling.aux.snapshots)
      fail_usage("--snapshot and --aux-sample need the same buffer; give one");
    aux.kept = AuxPlan::Kept::Samples;
    if (!trace->chose_sync_period) attr.config &= ~bits_of_term(*pmu, "psb_period");
  } else if (sampling.aux.snapshots) {
    aux.kept = AuxPlan::Kept::Snapshots;
  }
  choose_sizes(aux, sampling, std::max(in_samples, aux.snapshots.size));
  if (aux.kept == AuxPlan::Kept::Whole) {
    attr.aux_watermark = static_cast<uint32_t>(aux.buffer_size / 4);
  } else {
    note_rare_sync_points(aux, attr, in_samples > 0 ? in_samples : aux.snapshots.size, diagnostics);
  }
  const bool has_times = (attr.config & bits_of_term(*pmu, "tsc")) != 0;
  if (!aux.per_thread && has_times) add_trace_switches(plan, aux, targets);
  if (!aux.per_thread && !has_times) diagnostics.count(kTraceWithoutTimes);
  // Even a trace on its own needs ids, since perf adds the events that it decodes to the list.
  for (PlannedEvent& each : plan.events) each.attr.sample_type |= PERF_SAMPLE_IDENTIFIER;
  plan.aux = std::move(aux);
}

std::vector<uint64_t> describe_aux(const EventPlan& plan, const perfdata::TscConversion& clock) {
  const AuxPlan& aux = *plan.aux;
  const std::string& filter = plan.events[aux.event].filter;
  // MTC packets count the crystal's ticks, and this leaf has the TSC's ratio to those.
  constexpr unsigned kTscLeaf = 0x15;
  unsigned crystal_ticks = 0;
  unsigned tsc_ticks = 0;
  unsigned unused = 0;
  __get_cpuid(kTscLeaf, &crystal_ticks, &tsc_ticks, &unused, &unused);
  std::vector<uint64_t> words = {
      aux.pmu.type,
      clock.shift,
      clock.multiplier,
      clock.zero,
      clock.multiplier != 0 ? 1U : 0U,
      bits_of_term(aux.pmu, "tsc"),
      bits_of_term(aux.pmu, "noretcomp"),
      static_cast<uint64_t>(aux.switches),
      aux.kept == AuxPlan::Kept::Snapshots ? 1U : 0U,
      aux.per_thread ? 0U : 1U,
      bits_of_term(aux.pmu, "mtc"),
      bits_of_term(aux.pmu, "mtc_period"),
      tsc_ticks,
      crystal_ticks,
      bits_of_term(aux.pmu, "cyc"),
      parse_integer(read_line(aux.pmu.folder + "/max_nonturbo_ratio")).value_or(0),
      filter.size()};
  if (!filter.empty()) {
    const size_t start = words.size();
    words.resize(start + (filter.size() / sizeof(uint64_t)) + 1);
    std::memcpy(&words[start], filter.data(), filter.size());
  }
  words.push_back(pmu_capability(aux.pmu, "event_trace"));
  return words;
}

}  // namespace kvmprof::events
