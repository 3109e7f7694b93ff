#include "kvmprof/events/events_counters.h"
#include "kvmprof/record/record_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_recording() {
  using namespace events;
  add(kAllCpusIgnored, "-a has no effect together with -p, -t or -u");
  add(kFrequencyLowered,
      "sampling at {} Hz instead of {}: that is kernel.perf_event_max_sample_rate, which root can "
      "raise");
  add(kGroupReadNotInherited,
      "the modifier S does not follow new threads and children; -a records them");
  add(kStacksNotDeferred, "this kernel cannot defer stacks; using --call-graph fp instead");
  add(kNoCycles, "this machine cannot sample cycles; using cpu-clock instead");
  add(kThreadsMayBeMissed, "may miss {:#thread} that started while attaching; -a misses none");
  add(kLateThreadsMayBeMissed, "may miss threads of process {} that started while attaching");
  add(kThreadsRefused, "left out {:#thread} that only root may record");
  add(kUserSpaceOnly, "recording user space only: {}");
  add(kRingsShared, "process records share the samples' buffers, and may be lost with them: {}");
  add(kRingsShrunk, "using buffers of {:size} instead of {:size}: {}");

  using namespace record;
  add(kLostSamples,
      "lost {:#sample} ({:.1f}%) to full buffers; raise -m, or sample less often with -F or -c");
  add(kMissedSamples,
      "the kernel missed {:#sample} ({:.1f}%) although the buffers had room; sample less often "
      "with -F or -c");
  add(kUserStacksOverdue,
      "the deferred user stack of {:#sample} ({:.1f}%) did not come in time; --call-graph fp has "
      "no such gaps");
  add(kLostSideband, "lost {:#record} of processes and their maps, so some samples may lack names");
  add(kThrottled,
      "the kernel paused sampling {:#time} to keep to kernel.perf_event_max_sample_rate ({}); "
      "sample less often with -F or -c");
  add(kKernelAddressesHidden,
      "kernel samples will lack names: /proc/kallsyms shows no addresses, and kernel.kptr_restrict "
      "is {}; run as root with it at 0 or 1");
  add(kProcessMapsHidden,
      "may not read the maps of {} of {} processes, whose samples will lack names; run as root");
  add(kLateProcessLeftOut, "left out process {}, which started meanwhile: {}");
  add(kCacheNotFilled,
      "cannot fill the build-id cache: {}; choose another with --buildid-dir, or use -N");
  add(kChangedBeforeSaving, "{} changed before it could be saved, so its samples may lack names");
  add(kOldFileNotDeleted, "cannot delete {}: {}");
  add(kFileFinished, "finished {}");

  add(kGivenKernelUnused, "{} was not used: no recorded VM is called {}; see `kvmprof guest list`");
  add(kStillSearchingGuests, "starting while the memory of {} is still being searched");
  add(kEventCannotHold, "recording {} without {}: {}");
  add(kSamplesHoldVcpus, "taking {}, for which each sample holds its vCPU briefly");
  add(kProbeNotStarted, "VM {}: {}; recording plain samples");
  add(kVcpuHolds, "VM {}: vCPUs were held {:#time}: median {:.3f} ms, longest {:.3f} ms");
  add(kGuestStacksMissing, "VM {}: {:.1f}% of {:#guest sample} have no stack: {}");
  add(kGuestTasksMissing, "VM {}: {:.1f}% of {:#guest sample} have no process: {}");
  add(kGuestStacksUnfinished, "VM {}: {:.1f}% of {:#guest sample} have an unfinished stack: {}");
  add(kGuestTasksUnknown, "VM {}: {:.1f}% of {:#guest sample} have an unknown process: {}");
  add(kGuestBuildIdsMissing,
      "VM {}: {:.1f}% of {:#guest sample} have a file without its build id: {}");
  add(kGuestStackCopiesShort,
      "VM {}: {:.1f}% of {:#guest sample} have a short copy of the user stack: {}");
}

}  // namespace kvmprof::cli
