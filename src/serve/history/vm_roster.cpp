#include "history/vm_roster.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <ranges>

#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"
#include "kvmprof/base/vm_name.h"

namespace kvmprof::serve {

bool RosterVm::runs(const resolve::VmLives& lives) const {
  const resolve::RecordedVm* const present = lives.vm_of_vmm(pid);
  if (end || !present || present->id != id) return false;
  // A status that cannot be read, as when descriptors run short, is no sign of an end.
  const ProcessStatus status(pid);
  return status.number("Pid") ? status.has_mm() : kill(pid, 0) == 0 || errno == EPERM;
}

void VmRoster::learn(const resolve::RecordedVm& vm) {
  const auto [entry, is_new] = vms_.try_emplace(vm.id);
  RosterVm& known = entry->second;
  if (is_new || known.name != vm.name || known.uuid != vm.uuid)
    known = {.id = vm.id, .pid = vm.pid, .name = vm.name, .uuid = vm.uuid};
}

void VmRoster::take_roll(const resolve::VmLives& lives, uint64_t now) {
  for (auto& [id, vm] : vms_) {
    if (!vm.end && !vm.runs(lives)) vm.end = now;
  }
  // Only now, so that a VM which was started again gets the instance that it had.
  for (auto& [id, vm] : vms_) {
    if (!vm.end && vm.instance.empty()) vm.instance = free_instance_for(vm);
  }
}

std::string VmRoster::free_instance_for(const RosterVm& vm) const {
  std::string instance = vm.name.empty() && !vm.uuid.empty() ? label_value(vm.uuid) : vm.label();
  const auto has_it = [&](const RosterVm& other) {
    return !other.end && other.instance == instance;
  };
  while (std::ranges::any_of(std::views::values(vms_), has_it))
    instance += fmt::format("@{}", vm.pid);
  return instance;
}

void VmRoster::forget_ended_before(uint64_t time) {
  std::erase_if(vms_, [&](const auto& entry) {
    const bool is_past = entry.second.end && *entry.second.end < time;
    if (is_past) series_.erase(entry.first);
    return is_past;
  });
}

std::vector<const RosterVm*> VmRoster::called(std::string_view text) const {
  const VmSelector selector(text);
  const std::optional<int32_t> pid = parse_integer<int32_t>(text);
  const RosterVm* last_with_pid = nullptr;
  std::vector<const RosterVm*> by_any;
  for (const auto& [id, vm] : vms_) {
    if (vm.pid == pid) last_with_pid = &vm;
    if (selector.selects(vm)) by_any.push_back(&vm);
  }
  const auto runs = [](const RosterVm* vm) { return !vm->end; };
  if (!last_with_pid || (last_with_pid->end && std::ranges::any_of(by_any, runs))) return by_any;
  return {last_with_pid};
}

std::vector<resolve::MachineId> VmRoster::owners_called(
    const std::optional<std::string>& text) const {
  if (text == kHostAlone) return {resolve::MachineId::Host};
  std::vector<resolve::MachineId> owners;
  if (!text) owners.push_back(resolve::MachineId::Host);
  for (const RosterVm* const vm : called(text.value_or("all"))) owners.push_back(vm->id);
  return owners;
}

std::string VmRoster::selector_of(const RosterVm& vm) const {
  const auto is_rival = [&](const RosterVm* other) { return other != &vm && !other->end; };
  for (const std::string& text : {vm.uuid, vm.name}) {
    // A number may be the pid of the next VM to start.
    const bool is_fit = !text.empty() && text == label_value(text) && text != kHostAlone &&
                        !VmSelector(text).is_all() && !parse_integer<int32_t>(text);
    if (is_fit && std::ranges::none_of(called(text), is_rival)) return text;
  }
  return std::to_string(vm.pid);
}

}  // namespace kvmprof::serve
