#include "options/guest_operand.h"

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/guest/kernel/kernel_watch.h"
#include "kvmprof/guest/memory/memory_dump.h"
#include "kvmprof/kvm/ram/live_guest.h"

namespace kvmprof::cli {
namespace {

OpenedGuest open_dump(const std::string& path) {
  const auto dump = std::make_shared<guest::MemoryDump>(path);
  OpenedGuest guest{nullptr, dump->vcpus()};
  std::string refusal;
  guest::search_for_kernels(*dump, [&](const guest::KernelClue& clue) {
    try {
      const auto kernel = guest::LinuxKernel::open(dump, clue);
      if (guest::kernel_runs(*kernel, guest.vcpus)) guest.kernel = kernel;
      refusal = "it was no longer running";
    } catch (const Error& error) {
      if (refusal.empty()) refusal = error.what();
    }
    return !guest.kernel;
  });
  if (guest.kernel) return guest;
  if (!refusal.empty()) fail("{} has traces of a Linux kernel, but {}", path, refusal);
  fail(
      "found no Linux kernel in {}: the guest had not booted yet, is encrypted, runs another OS, "
      "or has a kernel without kallsyms",
      path);
}

}  // namespace

void GuestOperand::declare(Options& options) {
  options.value("--dump", kFileValue,
                "read the ELF file of QEMU's dump-guest-memory, not a running VM", dump_);
}

OpenedGuest GuestOperand::open(const Arguments& operands) const {
  if (operands.size() != (dump_.empty() ? 1 : 0)) {
    fail_usage("name one VM, as `kvmprof guest list` shows them, or give --dump FILE in its place");
  }
  if (!dump_.empty()) return open_dump(dump_);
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
