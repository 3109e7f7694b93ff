#include "kvmprof/analysis/exits/device_names.h"

#include <ranges>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/text.h"

#include "x86/known_devices.h"

namespace kvmprof::analysis {
namespace {

// The entries that hold the address, from the outermost: a device, and then its driver. The windows
// of buses and what firmware has reserved tell nothing.
std::string path_in(const std::vector<perfdata::GuestResources::Entry>& tree, uint64_t address) {
  constexpr size_t kMostLevels = 8;
  std::vector<std::string_view> levels;
  for (const auto& [first, last, name] : tree) {
    if (address < first || address > last || name.empty()) continue;
    if (name.starts_with("PCI Bus ") || name == "Reserved" || name == "reserved") continue;
    if (levels.size() < kMostLevels && (levels.empty() || levels.back() != name)) {
      levels.push_back(name);
    }
  }
  return printable(join(levels, "/"));
}

}  // namespace

void DeviceNames::learn(const resolve::RecordedVm& vm, const perfdata::GuestResources& resources) {
  constexpr size_t kMostEntries = 8192;  // as many as a probe sends
  const size_t entries = resources.ports.size() + resources.memory.size();
  trees_.erase(vm.rank());
  if (entries > 0 && entries <= kMostEntries) trees_.emplace(vm.rank(), resources);
  known_.clear();
}

Name DeviceNames::of(const resolve::RecordedVm& vm, const GuestAccess& access) {
  Name& name = known_[{vm.id, access.kind, access.address}];
  if (!name) name = names_.intern(look_up(vm, access));
  return name;
}

std::string DeviceNames::look_up(const resolve::RecordedVm& vm, const GuestAccess& access) {
  // These say more than any entry of a tree.
  if (std::string name = register_name(access); !name.empty()) return name;
  if (access.kind == KvmEventKind::Msr) return fmt::format("MSR {:#x}", access.address);

  const bool is_port = access.kind == KvmEventKind::Port;
  const auto trees = trees_.find(vm.rank());
  if (trees != trees_.end()) {
    std::string path =
        path_in(is_port ? trees->second.ports : trees->second.memory, access.address);
    if (!path.empty()) return path;
  }
  if (const std::string_view chip = emulated_chip(access); !chip.empty()) return std::string(chip);
  if (trees == trees_.end()) without_trees_[vm.rank()] = vm.label;
  return fmt::format("{} {:#x}", is_port ? "port" : "address", access.address);
}

void DeviceNames::start_over(const resolve::VmLives& lives) {
  std::erase_if(trees_, [&](const auto& entry) { return !lives.holds(entry.first); });
  known_.clear();
  names_ = {};
  without_trees_.clear();
}

void DeviceNames::note_missing_trees(Diagnostics& diagnostics) const {
  if (without_trees_.empty()) return;
  diagnostics.count(kNoResourceTrees, join(std::views::values(without_trees_), ", "));
}

}  // namespace kvmprof::analysis
