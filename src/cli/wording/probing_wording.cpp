#include "kvmprof/probe/probe_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_probing() {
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
