#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "kvmprof/kvm/discover/vm.h"
#include "kvmprof/kvm/discover/vm_disks.h"

namespace kvmprof::kvm {

// Sets the name and the uuid from the text of /proc/PID/cmdline.
void identify_from_command_line(std::string_view cmdline, Vm& vm);

// With their paths as given. No CD, firmware or backing file is among them.
std::vector<VmDisk> disks_from_command_line(std::string_view cmdline);

// What a VMM was told of its guest's RAM. The guest has no say in it.
struct StatedRam {
  // A DIMM, or all the room of a virtio-mem device.
  struct Device {
    uint64_t size = 0;
    uint64_t address = 0;  // zero for the first free one

    bool operator==(const Device&) const = default;
  };

  std::vector<uint64_t> blocks;  // the size of the whole or of each NUMA node; empty when unknown
  uint64_t below_4g = 0;         // a limit on the part below the PCI hole, or zero
  std::vector<Device> devices;
  bool may_grow = false;  // has room for memory devices
  bool is_qemu = false;   // by its options
  bool encrypted = false;
};

StatedRam ram_from_command_line(std::string_view cmdline);

}  // namespace kvmprof::kvm
