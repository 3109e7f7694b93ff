#include "options/guest_operand.h"

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/guest/kernel/kernel_watch.h"
#include "kvmprof/guest/x86/memory_dump.h"
#include "kvmprof/kvm/ram/live_guest.h"

namespace kvmprof::cli {

void GuestCommand::declare(Options& options) {
  options.value("--dump", kFileValue,
                "read the ELF file of QEMU's dump-guest-memory, not a running VM", dump_);
}

OpenedGuest GuestCommand::open(const Arguments& operands) const {
  if (operands.size() != (dump_.empty() ? 1 : 0)) {
    fail_usage("name one VM, as `kvmprof guest list` shows them, or give --dump FILE in its place");
  }
  if (!dump_.empty()) {
    const auto dump = std::make_shared<guest::MemoryDump>(dump_);
    return {guest::find_dumped_kernel(dump, dump->vcpus(), dump_), dump->vcpus()};
  }
  const std::vector<kvm::Vm> vms = kvm::select_vms(VmSelectors(operands.begin(), operands.end()));
  if (vms.size() > 1) fail_usage("{} VMs are running; name one of them", vms.size());
  return {open_running_kernel(vms.front()), {}};
}

std::shared_ptr<const guest::LinuxKernel> open_running_kernel(const kvm::Vm& vm) {
  try {
    return kvm::LiveGuest(vm.pid).find_kernel();
  } catch (const Error& error) {
    fail("VM {}: {}", vm.name.empty() ? std::to_string(vm.pid) : printable(vm.name), error.what());
  }
}

}  // namespace kvmprof::cli
