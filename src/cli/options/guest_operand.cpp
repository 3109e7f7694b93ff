#include "options/guest_operand.h"

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/guest/kernel/kernel_watch.h"
#include "kvmprof/guest/x86/memory_dump.h"
#include "kvmprof/kvm/ram/live_guest.h"

#include "confined_child.h"

namespace kvmprof::cli {

void GuestCommand::declare(Options& options) {
  options.value("--dump", kFileValue,
                "read the ELF file of QEMU's dump-guest-memory, not a running VM", dump_);
}

int GuestCommand::run(const Arguments& operands, Context& context) {
  if (operands.size() != (dump_.empty() ? 1 : 0)) {
    fail_usage("name one VM, as `kvmprof guest list` shows them, or give --dump FILE in its place");
  }
  if (!dump_.empty()) {
    // The name may be that of a descriptor, and the child closes those.
    UniqueFd file = open_regular_file(dump_);
    if (!file) fail_errno("cannot open {}", dump_);
    const std::string printed = run_confined(
        {.file = file.get()}, context.diagnostics, [&](TextBuffer& out, Diagnostics& diagnostics) {
          const auto dump = std::make_shared<guest::MemoryDump>(std::move(file), dump_);
          print({guest::find_dumped_kernel(dump, dump->vcpus(), dump_), dump->vcpus()}, out,
                diagnostics);
        });
    show(printed, context);
    return 0;
  }
  const kvm::Vm vm = select_one_vm(operands);
  kvm::MemslotReader memslots;
  show(look_into(vm, memslots, context.diagnostics, std::bind_front(&GuestCommand::print, this)),
       context);
  return 0;
}

kvm::Vm select_one_vm(const Arguments& operands) {
  const std::vector<kvm::Vm> vms = kvm::select_vms(VmSelectors(operands.begin(), operands.end()));
  if (vms.size() > 1) fail_usage("{} VMs are running; name one of them", vms.size());
  return vms.front();
}

std::string look_into(const kvm::Vm& vm, kvm::MemslotReader& memslots, Diagnostics& diagnostics,
                      const GuestPrinter& print) {
  std::optional<kvm::KvmMemslots> slots = memslots.read(vm.pid);
  return run_confined({.vmm = vm.pid}, diagnostics, [&](TextBuffer& out, Diagnostics& counted) {
    const std::string subject =
        "VM " + (vm.name.empty() ? std::to_string(vm.pid) : printable(vm.name));
    Diagnostics of_vm(counted, subject);
    OpenedGuest guest;
    try {
      guest.kernel = kvm::LiveGuest(vm.pid, [&] { return slots; }, of_vm).find_kernel();
    } catch (const Error& error) {
      fail("{}: {}", subject, error.what());
    }
    print(guest, out, counted);
  });
}

}  // namespace kvmprof::cli
