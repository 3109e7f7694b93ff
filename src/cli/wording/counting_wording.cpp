#include "kvmprof/counting/counting_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_counting() {
  using namespace counting;
  add(kCpusIgnored, "-C has no effect together with -p or -t");
  add(kWatchdogHoldsACounter,
      "some events got no counter, and the NMI watchdog holds one; `sysctl kernel.nmi_watchdog=0` "
      "frees it");
  add(kSidesNotApart,
      "only the CPU's counters tell guest from host, so these count both: {}; `kvmprof stat --vm` "
      "splits a VM's time");
  add(kEventNotSupported, "{} is not supported here: {}");
  add(kKvmCountersOutOfReach,
      "KVM's counters are out of reach: they need root and debugfs, or a VMM that keeps KVM's "
      "statistics open; -e kvm:kvm_exit counts exits without either");
  add(kVmEndedWhileCounted,
      "VM {} has ended; its times and KVM's counters may lack its last second");
  add(kVmNotCounted, "VM {} is left out: {}");
}

}  // namespace kvmprof::cli
