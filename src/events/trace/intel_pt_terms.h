// What sysfs says that a CPU's Intel PT can do.
#pragma once

#include "kvmprof/events/catalog/pmu.h"

namespace kvmprof::events {

constexpr std::string_view kIntelPtPmu = "intel_pt";

// Branches with times, as under perf.
void set_intel_pt_defaults(const Pmu& pmu, perfdata::Attr& attr);
// The kernel would only say that the event is invalid. Throws Error.
void check_intel_pt_terms(const Pmu& pmu, const perfdata::Attr& attr);

// The bits of the config that a term stands for; none if this kernel lacks it.
uint64_t bits_of_term(const Pmu& pmu, std::string_view term);
uint64_t pmu_capability(const Pmu& pmu, std::string_view name);

}  // namespace kvmprof::events
