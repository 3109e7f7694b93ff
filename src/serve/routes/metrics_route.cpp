// /metrics: figures for Prometheus. Between them, the targets have each series once.
#include <algorithm>

#include "kvmprof/base/vm_name.h"

#include "metrics/metric_labels.h"
#include "routes/route_table.h"
#include "routes/running_vm.h"
#include "sample_clock.h"

namespace kvmprof::serve {
namespace {

std::vector<int> pids_of_running(const VmRoster& roster) {
  std::vector<int> pids;
  for (const auto& [id, vm] : roster.vms()) {
    if (!vm.end) pids.push_back(vm.pid);
  }
  std::ranges::sort(pids);
  return pids;
}

// A rate cannot see the count with which a series first appears, so the usual ones start at zero.
RequestCounts with_usual_series(RequestCounts counts) {
  for (const Route& route : all_routes()) counts.by_route.try_emplace(route.path);
  for (const unsigned status : {200U, kBadRequest, kNotFound, kServerError})
    counts.answers_by_status.try_emplace(status);
  return counts;
}

OwnFigures own_figures_of(ServedHost& host, const record::RecorderStatus& status, size_t vms) {
  const SampleHistory& history = host.keeper.history();
  const uint64_t now = sample_time_now();
  return {.recorder = status,
          .requests = with_usual_series(host.requests),
          .front_pid = host.front.pid(),
          .vms = vms,
          .samples = history.samples_taken(),
          .samples_without_name = history.samples_without_name(),
          .history_bytes = history.bytes(),
          .history_span = now - std::min(now, history.start())};
}

MetricsOrder metrics_order_for(const std::optional<std::string>& chosen, ServedHost& host) {
  const record::RecorderStatus status = host.recorder.status();
  MetricsOrder order;
  const auto add = [&](const RosterVm& vm, SeriesLabels labels) {
    ScrapedVm& scraped = order.vms.emplace_back(ScrapedVm{vm.pid, std::move(labels), {}});
    if (status.probes.contains(vm.pid)) scraped.probe = status.probes.at(vm.pid);
  };
  const bool wants_own = !chosen || chosen == kHostAlone;
  const bool wants_all = !chosen || VmSelector(*chosen).is_all();
  if (!wants_own && !wants_all) {
    // Its target has the VM's labels, and Prometheus would rename the same ones here.
    add(running_vm_called(*chosen, host.keeper), {});
  } else {
    for (const auto& [id, vm] : host.keeper.present_roster().vms()) {
      if (wants_all && !vm.end) add(vm, labels_among_vms(vm));
    }
  }
  order.running = pids_of_running(host.keeper.roster());
  if (wants_own) order.own = own_figures_of(host, status, order.running.size());
  return order;
}

}  // namespace

RouteReply reply_with_metrics(const http::Request& request, ServedHost& host) {
  const MetricsLane::Receipt receipt =
      host.metrics.add(metrics_order_for(parameter_of(request, "vm"), host));
  return AwaitedAnswer([receipt]() -> std::optional<http::Answer> {
    const std::optional<std::string> text = receipt();
    if (!text) return std::nullopt;
    return http::text_answer(200, kExpositionType, *text);
  });
}

}  // namespace kvmprof::serve
