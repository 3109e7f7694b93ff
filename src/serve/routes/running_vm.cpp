#include "routes/running_vm.h"

#include "kvmprof/base/text.h"

#include "routes/route_query.h"

namespace kvmprof::serve {

const RosterVm& running_vm_called(const std::string& text, HistoryKeeper& keeper) {
  std::vector<const RosterVm*> vms = keeper.roster().called(text);
  std::erase_if(vms, [&](const RosterVm* vm) { return !keeper.runs(*vm); });
  if (vms.empty())
    throw NotFoundError(fmt::format("no running VM is called '{}'; /targets lists them", text));
  if (vms.size() == 1) return *vms.front();
  std::vector<std::string> pids;
  pids.reserve(vms.size());
  for (const RosterVm* const vm : vms) pids.push_back(std::to_string(vm->pid));
  fail_usage("'{}' matches several VMs; name one by its pid: {}", text, join(pids, ", "));
}

}  // namespace kvmprof::serve
