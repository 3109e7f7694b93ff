#include "trace/intel_pt_terms.h"

#include <array>
#include <bit>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::events {
namespace {

// A term other than zero needs the capability, and a bit in the set of values if there is one.
struct TermNeeds {
  std::string_view term;
  std::string_view capability;
  std::string_view values;
};

constexpr auto kTermNeeds = std::to_array<TermNeeds>({
    {"cyc", "psb_cyc", ""},
    {"cyc_thresh", "psb_cyc", "cycle_thresholds"},
    {"psb_period", "psb_cyc", "psb_periods"},
    {"mtc", "mtc", ""},
    {"mtc_period", "mtc", "mtc_periods"},
    {"ptw", "ptwrite", ""},
    {"pwr_evt", "power_event_trace", ""},
    {"event", "event_trace", ""},
    {"notnt", "tnt_disable", ""},
});

// The largest up to 3, or else the smallest.
uint64_t usual_period(uint64_t allowed) {
  const uint64_t low = allowed & 0xf;
  return static_cast<uint64_t>(std::countr_zero(low != 0 ? std::bit_floor(low) : allowed));
}

std::string list_values(uint64_t allowed) {
  std::vector<std::string> values;
  for (; allowed != 0; allowed &= allowed - 1)
    values.push_back(std::to_string(std::countr_zero(allowed)));
  return join(values, ", ");
}

}  // namespace

uint64_t bits_of_term(const Pmu& pmu, std::string_view term) {
  const std::string format = read_line(fmt::format("{}/format/{}", pmu.folder, term));
  std::string_view ranges = format;
  uint64_t mask = 0;
  if (!consume_prefix(ranges, "config:")) return mask;
  for (const int bit : parse_cpu_list(ranges).value_or(std::vector<int>())) {
    if (bit < 64) mask |= uint64_t{1} << bit;
  }
  return mask;
}

uint64_t pmu_capability(const Pmu& pmu, std::string_view name) {
  return parse_hex(read_line(fmt::format("{}/caps/{}", pmu.folder, name))).value_or(0);
}

void set_intel_pt_defaults(const Pmu& pmu, perfdata::Attr& attr) {
  attr.config |= bits_of_term(pmu, "tsc") | bits_of_term(pmu, "pt") | bits_of_term(pmu, "branch");
  const uint64_t mtc_periods = pmu_capability(pmu, "mtc_periods");
  if (pmu_capability(pmu, "mtc") == 0 || mtc_periods == 0) return;
  pmu.set_term(attr, "mtc", 1);
  pmu.set_term(attr, "mtc_period", usual_period(mtc_periods));
  const uint64_t psb_periods = pmu_capability(pmu, "psb_periods");
  if (pmu_capability(pmu, "psb_cyc") != 0 && psb_periods != 0)
    pmu.set_term(attr, "psb_period", usual_period(psb_periods));
}

void check_intel_pt_terms(const Pmu& pmu, const perfdata::Attr& attr) {
  for (const auto& [term, capability, values] : kTermNeeds) {
    const uint64_t bits = bits_of_term(pmu, term);
    if ((attr.config & bits) == 0) continue;
    if (pmu_capability(pmu, capability) == 0) fail("this CPU's Intel PT lacks '{}'", term);
    if (values.empty()) continue;
    const uint64_t value = (attr.config & bits) >> std::countr_zero(bits);
    const uint64_t allowed = pmu_capability(pmu, values) | 1;
    if (value >= 64 || (allowed >> value & 1) == 0)
      fail("this CPU's Intel PT takes for '{}' only {}", term, list_values(allowed));
  }
}

}  // namespace kvmprof::events
