#include "kvmprof/guest/guest_counters.h"
#include "kvmprof/kvm/kvm_counters.h"
#include "kvmprof/probe/probe_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_probing() {
  add(kvm::kNoVmYet, "no VM was found running; any that starts will be recorded");
  add(kvm::kVmsMayBeHidden, "{}");
  add(guest::kJiffiesStoodStill,
      "the guest ran while its kernel's clock stood still, so it rebooted or hung with "
      "interrupts off; its samples have no names until a kernel's clock ticks");
  add(guest::kNoGuestModules, "the guest's modules are left out: {}");
  add(guest::kModuleListDamaged, "the guest's list of modules is damaged: some may be left out");
  add(guest::kModuleListChanging,
      "the guest's list of modules changed while it was read: some may be left out");
  add(guest::kModuleDamaged, "cannot read all of the guest's module {}: {}");
  add(guest::kModuleUsersDamaged,
      "a list of a module's users is damaged, or changed while it was read");
  add(guest::kTaskListDamaged,
      "the guest's lists of tasks are damaged, too long or changing: some may be left out");
  add(guest::kNoPageCache,
      "its samples have processes and programs, but build ids only where a process has touched "
      "a file's first page: its kallsyms has no data symbols (CONFIG_KALLSYMS_ALL)");
  add(guest::kNoVmaLayout, "its samples have processes, but no programs: {}");
  add(guest::kNoTaskLayout,
      "its samples have the kernel's names, but no processes or programs: {}");

  add(probe::kProbeDied, "the probe of VM {} was killed or got stuck; only plain samples follow");
  add(probe::kVmmNotRestored,
      "could not put back the signal mask and kvm_valid_regs of a vCPU of VM {}; they do no harm");
  add(probe::kWatcherFailed, "stopped watching VM {}: {}");
  add(probe::kNoCaptureOfStacks, "samples of VM {} will lack guest stacks: {}");
  add(probe::kNoCaptureOfTasks, "samples of VM {} will lack guest tasks: {}");
  add(probe::kNoKernelForNames,
      "{}; without one its samples have only the names that options give");
  add(probe::kNoKernelForStacks,
      "{}; without one its samples have no names and no stacks, but --guest-unwind fp or scan "
      "works for any guest that is not encrypted");
  add(probe::kVmmUnreadable, "{}; recording plain samples");
  add(probe::kNoUnwindPlan, "{}; recording it without stacks");
}

}  // namespace kvmprof::cli
