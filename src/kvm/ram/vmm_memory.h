// Reads a VMM's memory without stopping it, and without making it grow.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kvmprof/base/os/process_maps.h"
#include "kvmprof/guest/memory/physical_memory.h"
#include "kvmprof/kvm/ram/vmm_access.h"

#include "discover/vmm_command_line.h"
#include "ram/layout/ram_layout.h"
#include "ram/ram_segment.h"

namespace kvmprof::kvm {

constexpr const char* kEncryptedGuest =
    "the guest's memory is encrypted (SEV or TDX); profile it from inside";

// A VMM with the mappings that it has now.
class VmmProcess {
 public:
  // Throws VmmUnreadable.
  explicit VmmProcess(int pid);

  std::span<const ProcessMapping> maps() const { return maps_; }
  const StatedRam& stated_ram() const { return stated_ram_; }
  bool knows_of_ksm() const { return ksm_runs_; }

  // Nothing else can be read through the result, which may outlive this.
  std::shared_ptr<const guest::PhysicalMemory> memory(const RamLayout& layout) const;

 private:
  std::shared_ptr<const VmmFiles> files_;
  bool ksm_runs_ = ksm_runs();
  std::vector<ProcessMapping> maps_;
  StatedRam stated_ram_;
};

}  // namespace kvmprof::kvm
