#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/base/vm_name.h"
#include "kvmprof/kvm/discover/vm.h"

namespace kvmprof::kvm {
namespace {

std::string list_vms(const std::vector<Vm>& vms) {
  std::vector<std::string> labels;
  labels.reserve(vms.size());
  for (const Vm& vm : vms) {
    labels.push_back(
        fmt::format("{} (pid {})", printable(vm.name.empty() ? vm.program : vm.name), vm.pid));
  }
  return join(labels, ", ");
}

[[noreturn]] void fail_unknown(const std::string& name, const RunningVms& running) {
  const std::string blind_spot = running.uninspected > 0 ? "; " + running.blind_spot() : "";
  if (running.vms.empty()) {
    fail("no VM matches '{}': none was found running{}", printable(name), blind_spot);
  }
  fail("no VM matches '{}'; these are running: {}{}", printable(name), list_vms(running.vms),
       blind_spot);
}

}  // namespace

VmSelectors parse_vm_list(std::string_view text, const VmFolders& folders) {
  const VmSelector whole(text);
  const std::vector<std::string_view> names = split(text, ',');
  if (names.empty() || text.find(',') == std::string_view::npos ||
      std::ranges::any_of(find_running_vms(folders).vms,
                          [&](const Vm& vm) { return whole.selects(vm); })) {
    return {whole};
  }
  return {names.begin(), names.end()};
}

std::vector<Vm> select_vms(const VmSelectors& names, const VmFolders& folders) {
  const RunningVms running = find_running_vms(folders);
  std::set<int> pids;
  for (const VmSelector& name : names) {
    std::vector<Vm> matches = running.vms;
    if (!name.is_all()) {
      std::erase_if(matches, [&](const Vm& vm) { return !name.selects(vm); });
      if (matches.size() > 1) {
        fail("'{}' matches several VMs: {}; name one by its pid or uuid", printable(name.text()),
             list_vms(matches));
      }
    }
    if (matches.empty()) fail_unknown(name.text(), running);
    for (const Vm& vm : matches) pids.insert(vm.pid);
  }
  std::vector<Vm> selected = running.vms;
  std::erase_if(selected, [&](const Vm& vm) { return !pids.contains(vm.pid); });
  return selected;
}

}  // namespace kvmprof::kvm
