// /targets: Prometheus' HTTP service discovery. Between them, the targets have each sample once.
#include <nlohmann/json.hpp>

#include "routes/route_table.h"

namespace kvmprof::serve {
namespace {

// A scraper sends __param_NAME as the parameter NAME, and keeps no label that begins with "__".
nlohmann::json target_group(const http::Request& request, const ServedHost& host,
                            const nlohmann::json& own_labels) {
  nlohmann::json labels = {{"__scheme__", host.front.uses_tls() ? "https" : "http"}};
  for (const auto& [key, value] : host.settings.recording.labels) labels[key] = value;
  labels.update(own_labels);
  return {{"targets", nlohmann::json::array({request.authority})}, {"labels", labels}};
}

}  // namespace

RouteReply reply_with_targets(const http::Request& request, ServedHost& host) {
  nlohmann::json groups = nlohmann::json::array();
  groups.push_back(target_group(
      request, host,
      {{"__param_vm", kHostAlone}, {"vm", kHostAlone}, {"instance", request.authority}}));
  const VmRoster& roster = host.keeper.present_roster();
  for (const auto& [id, vm] : roster.vms()) {
    if (vm.end) continue;
    nlohmann::json labels = {{"__param_vm", roster.selector_of(vm)},
                             {"__meta_kvmprof_pid", std::to_string(vm.pid)},
                             {"vm", vm.label()},
                             {"instance", request.authority + "/" + vm.instance}};
    if (!vm.uuid.empty()) labels["uuid"] = label_value(vm.uuid);
    groups.push_back(target_group(request, host, labels));
  }
  return http::text_answer(200, "application/json", groups.dump(2) + "\n");
}

}  // namespace kvmprof::serve
