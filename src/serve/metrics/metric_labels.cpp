#include "metrics/metric_labels.h"

#include "kvmprof/base/error.h"

namespace kvmprof::serve {

// A pid for each VM would begin new series at each restart and each migration.
SeriesLabels labels_among_vms(const RosterVm& vm) {
  SeriesLabels labels = SeriesLabels().with("vm", vm.label());
  if (!vm.uuid.empty()) labels = labels.with("uuid", label_value(vm.uuid));
  return vm.instance == vm.label() ? labels : labels.with("pid", std::to_string(vm.pid));
}

void check_target_labels(std::span<const perfdata::RecordingLabel> labels) {
  for (const perfdata::RecordingLabel& label : labels) {
    if (label.key == "instance")
      fail_usage("--label: /targets sets the label 'instance' itself; choose another key");
    for (const std::string_view key : {kCodeLabel, kProcessLabel, kReasonLabel, kRouteLabel}) {
      if (label.key == key)
        fail_usage("--label: /metrics sets the label '{}' itself; choose another key", key);
    }
  }
}

}  // namespace kvmprof::serve
