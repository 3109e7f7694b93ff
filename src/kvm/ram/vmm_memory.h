// Reads a VMM's memory without stopping it, and without making it grow.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/process_maps.h"
#include "kvmprof/guest/memory/physical_memory.h"

#include "discover/vmm_command_line.h"
#include "ram/ram_layout.h"

namespace kvmprof::kvm {

// A VMM with the mappings that it has now.
class VmmProcess {
 public:
  // Throws VmmUnreadable.
  explicit VmmProcess(int pid);

  std::span<const ProcessMapping> maps() const { return maps_; }
  const StatedRam& stated_ram() const { return stated_ram_; }

  // Nothing else can be read through the result, which may outlive this.
  std::shared_ptr<const guest::PhysicalMemory> memory(const RamLayout& layout) const;

 private:
  int pid_;
  std::shared_ptr<const UniqueFd> pagemap_;
  std::vector<ProcessMapping> maps_;
  StatedRam stated_ram_;
};

}  // namespace kvmprof::kvm
