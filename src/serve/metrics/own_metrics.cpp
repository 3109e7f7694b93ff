#include "metrics/own_metrics.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "kvmprof/base/os/cpu_time.h"
#include "kvmprof/base/os/process_status.h"

#include "metrics/metric_labels.h"

namespace kvmprof::serve {
namespace {

constexpr MetricFamily kOwnStart{"kvmprof_start_time_seconds",
                                 "When kvmprof started, since the Unix epoch."};
constexpr MetricFamily kOwnTime{"kvmprof_cpu_seconds_total", "CPU time of kvmprof's processes."};
constexpr MetricFamily kOwnMemory{"kvmprof_resident_memory_bytes",
                                  "Resident memory of kvmprof's processes."};
constexpr MetricFamily kRunningVms{"kvmprof_vms", "VMs that run."};
constexpr MetricFamily kRunningProbes{"kvmprof_probes", "Probes that run."};
constexpr MetricFamily kTakenSamples{"kvmprof_samples_total", "Samples that reached the history."};
constexpr MetricFamily kNamelessSamples{"kvmprof_unnamed_samples_total",
                                        "Samples whose own function has no name."};
constexpr MetricFamily kDroppedSamples{"kvmprof_lost_samples_total",
                                       "Samples that were lost in the kernel or in a probe."};
constexpr MetricFamily kDroppedSideband{"kvmprof_lost_sideband_records_total",
                                        "Lost records of forks, names and maps."};
constexpr MetricFamily kThrottleCount{
    "kvmprof_throttles_total", "How often the kernel paused an event for sampling too fast."};
constexpr MetricFamily kHistorySize{"kvmprof_history_bytes",
                                    "Memory of the samples that are kept."};
constexpr MetricFamily kHistorySpan{"kvmprof_history_seconds",
                                    "How far back the samples that are kept reach."};
constexpr MetricFamily kAdmittedRequests{"kvmprof_http_requests_total",
                                         "Requests that were admitted."};
constexpr MetricFamily kGivenAnswers{"kvmprof_http_responses_total",
                                     "Answers to the requests that were admitted."};
constexpr MetricFamily kLeftRequests{"kvmprof_http_abandoned_requests_total",
                                     "Requests whose clients left before the answer was made."};

constexpr std::string_view kRecorderProcess = "recorder";
constexpr std::string_view kProbeProcesses = "probes";
constexpr std::string_view kHttpProcess = "http";

SeriesLabels of_process(std::string_view name) { return SeriesLabels().with(kProcessLabel, name); }

std::optional<uint64_t> resident_bytes_of(int pid) {
  const std::optional<uint32_t> kib = ProcessStatus(pid).number("VmRSS");
  return kib ? std::optional(uint64_t{*kib} << 10) : std::nullopt;
}

void add_own_memory(const OwnFigures& figures, Exposition& out) {
  if (const auto bytes = resident_bytes_of(getpid()))
    out.add(kOwnMemory, of_process(kRecorderProcess), *bytes);
  if (const auto bytes = resident_bytes_of(figures.front_pid))
    out.add(kOwnMemory, of_process(kHttpProcess), *bytes);
  uint64_t probes = 0;
  uint64_t of_probes = 0;
  for (const auto& [vmm, probe] : figures.recorder.probes) {
    if (probe.pid == 0) continue;
    ++probes;
    of_probes += resident_bytes_of(probe.pid).value_or(0);
  }
  out.add(kRunningProbes, {}, probes);
  out.add(kOwnMemory, of_process(kProbeProcesses), of_probes);
}

void add_request_counts(const RequestCounts& requests, Exposition& out) {
  for (const auto& [route, count] : requests.by_route)
    out.add(kAdmittedRequests, SeriesLabels().with(kRouteLabel, route), count);
  for (const auto& [status, count] : requests.answers_by_status)
    out.add(kGivenAnswers, SeriesLabels().with(kCodeLabel, std::to_string(status)), count);
  out.add(kLeftRequests, {}, requests.abandoned);
}

}  // namespace

void OwnMetrics::add(const OwnFigures& figures, Exposition& out) {
  out.add_seconds(kOwnStart, {}, wall_start_);
  add_cpu_times(figures, out);
  add_own_memory(figures, out);
  out.add(kRunningVms, {}, figures.vms);
  out.add(kTakenSamples, {}, figures.samples);
  out.add(kNamelessSamples, {}, figures.samples_without_name);
  out.add(kDroppedSamples, {}, figures.recorder.lost_samples);
  out.add(kDroppedSideband, {}, figures.recorder.lost_sideband);
  out.add(kThrottleCount, {}, figures.recorder.throttles);
  out.add(kHistorySize, {}, figures.history_bytes);
  out.add_seconds(kHistorySpan, {}, figures.history_span);
  add_request_counts(figures.requests, out);
}

// The clock of a process that has just ended reads zero.
void OwnMetrics::add_cpu_times(const OwnFigures& figures, Exposition& out) {
  if (std::exchange(front_pid_, figures.front_pid) != figures.front_pid)
    ended_fronts_time_ += std::exchange(front_time_, 0);
  front_time_ = std::max(front_time_, process_cpu_time(front_pid_));
  probes_time_ = std::max(probes_time_, figures.recorder.probes_cpu_time);
  out.add_seconds(kOwnTime, of_process(kRecorderProcess), process_cpu_time(getpid()));
  out.add_seconds(kOwnTime, of_process(kHttpProcess), ended_fronts_time_ + front_time_);
  out.add_seconds(kOwnTime, of_process(kProbeProcesses), probes_time_);
}

}  // namespace kvmprof::serve
