// The input is a /proc/PID/cmdline. Any user can start a process that looks like a VMM.
#include "discover/vmm_command_line.h"

#include "target.h"

namespace kvmprof {

void try_input(Bytes input) {
  const std::string_view line = as_text(input);
  kvm::Vm vm;
  kvm::identify_from_command_line(line, vm);
  insist(vm.name.size() <= line.size() && vm.uuid.size() <= line.size(),
         "a VM's names are in its command line");
  for (const kvm::VmDisk& disk : kvm::disks_from_command_line(line)) {
    insist(disk.path.size() <= line.size(), "a disk's path is in the command line");
  }
  kvm::ram_from_command_line(line);
}

}  // namespace kvmprof
