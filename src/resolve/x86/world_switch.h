// A CPU may go on recording branches across a VM entry or exit, and marks neither.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {

// Without symbols, all of KVM's module for the CPU may be that code.
inline bool may_enter_guests(uint64_t address, const AddressSpace& host_kernel) {
  constexpr auto kFunctions = std::to_array<std::string_view>(
      {"__vmx_vcpu_run", "vmx_vmenter", "vmx_vmexit", "__svm_vcpu_run", "__svm_sev_es_vcpu_run"});
  const Mapping* const mapping = host_kernel.find(address);
  if (!mapping) return false;
  if (const auto hit = mapping->dso->symbol_at(mapping->dso_offset_of(address)))
    return std::ranges::count(kFunctions, hit->symbol->name()) > 0;
  const std::string& module = *mapping->dso->description().short_name;
  return module == "[kvm_intel]" || module == "[kvm_amd]";
}

// Whether the CPU changed machines after it had branched to `target`, and before it came to
// `reached` with no further branch: straight code cannot lead there, and the host's end is in KVM.
inline bool switches_world(uint64_t target, uint64_t reached, bool reached_guest,
                           const AddressSpace& host_kernel) {
  constexpr uint64_t kLongestStraightRun = 4096;
  return reached - target > kLongestStraightRun &&
         may_enter_guests(reached_guest ? target : reached, host_kernel);
}

}  // namespace kvmprof::resolve
