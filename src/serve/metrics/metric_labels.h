// The labels that series have of themselves.
#pragma once

#include <span>

#include "kvmprof/perfdata/header/recording_labels.h"

#include "history/vm_roster.h"
#include "metrics/exposition.h"

namespace kvmprof::serve {

constexpr std::string_view kCodeLabel = "code";
constexpr std::string_view kProcessLabel = "process";
constexpr std::string_view kReasonLabel = "reason";
constexpr std::string_view kRouteLabel = "route";

// Those that no other running VM has, for an answer with several. `vm` has its instance.
SeriesLabels labels_among_vms(const RosterVm& vm);

// Prometheus renames a series' label if its target has the same key. Throws UsageError.
void check_target_labels(std::span<const perfdata::RecordingLabel> labels);

}  // namespace kvmprof::serve
