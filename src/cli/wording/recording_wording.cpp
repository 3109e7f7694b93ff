#include "kvmprof/events/events_counters.h"
#include "kvmprof/guest/guest_counters.h"
#include "kvmprof/kvm/kvm_counters.h"
#include "kvmprof/probe/probe_counters.h"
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
      "on this kernel the modifier S does not follow new threads and children; -a records them");
  add(kStacksNotDeferred, "this kernel cannot defer stacks; using --call-graph fp instead");
  add(kFewUnwindRegisters,
      "dwarf stacks end where they need a register that --user-regs leaves out; bp is the "
      "likeliest");
  add(kPerThreadIgnored, "--per-thread has no effect together with -a, -C or -G");
  add(kTraceWithoutTimes,
      "without tsc, nothing tells which thread a CPU's trace is of; add --per-thread");
  add(kTracePartsTooShort,
      "{:size} of trace may hold no place at which decoding can begin, as those are {:size} apart; "
      "take more, or lower psb_period");
  add(kNoCycles, "this machine cannot sample cycles; using cpu-clock instead");
  add(kUnknownControlCommand,
      "--control: '{}' is none of enable [EVENT], disable [EVENT], evlist [-v|-g|-F], snapshot, "
      "stop and ping");
  add(kUnknownControlEvent, "--control: no event is called '{}'; the command evlist names them");
  add(kAckNotSent, "--control: commands are carried out, but their acks cannot be sent: {}");
  add(kClockForMediatedPmu,
      "using cpu-clock: under KVM's mediated vPMU no counter can sample a guest");
  add(kGuestsLeftOutForMediatedPmu,
      "{} leaves guests out: under KVM's mediated vPMU it would keep VMs from starting; cpu-clock "
      "can sample them");
  add(kHoldsOnSomeCpus,
      "guest stacks and tasks cover only the CPUs that have {}; cpu-clock covers all");
  add(kHoldsShareACounter,
      "most CPUs have one counter for ref-cycles, which holds must share with the recording; "
      "cycles or cpu-clock need not");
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
  add(kTraceTruncated,
      "the trace has {:#gap} where its buffer was full; raise the second size of -m, or trace "
      "less with the modifier u, --filter or --snapshot");
  add(kTraceInterrupted,
      "the trace has {:#gap} where the kernel had to stop it, as older CPUs need while KVM is on");
  add(kTraceClockUnknown,
      "the kernel gives no way from the TSC to its own clock, so the trace's times will be wrong; "
      "--per-thread with intel_pt/tsc=0/ needs none");
  add(kNoSnapshotTaken,
      "the recording has no trace: send SIGUSR2 for a snapshot, or take one at the end with -Se");
  add(kWaitsCutShort,
      "offcpu-time lacks the times at which a buffer was full, and some after them; raise -m, or "
      "take smaller stacks");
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
  add(kJitFileNotKept, "the recording lacks names of generated code from {}: {}");
  add(kOldFileNotDeleted, "cannot delete {}: {}");
  add(kNotCachedInTime,
      "stopped before {} was copied to the build-id cache; it has names while it stays as it is");
  add(kCommandLeftRunning,
      "the command has not ended on SIGTERM, and is left running; `kill -KILL {}` ends it");
  add(kOldFileChanged, "{} was changed or replaced since it was finished, so it is not deleted");
  add(kSeriesNameTaken, "{} is not this run's file, so the file in progress is {}");
  add(kSeriesFileMoved, "{} was moved while it was written, and stays as {}");
  add(kSeriesFileRestored,
      "{} was deleted or moved away while it was written; its samples are in {}");
  add(kSeriesFileOverwritten,
      "something else wrote to {}, so its samples are lost; going on with a new file");
  add(kSeriesFileNotRenamed, "{} is finished, but cannot be renamed: {}");
  add(kSwitchPutOff, "cannot begin a new {}: {}; the file in progress goes on");
  add(kSizeLimitReached, "the size limit of {:size} is reached; stopping");
  add(kSamplesOverwritten,
      "overwrote {:#older sample}; -m sets how much is kept, now {:size} for all CPUs");
  add(kDebugFilesNotServed, "debuginfod gave no debug file for {} of {:#program}");
  add(kFileFinished, "finished {}");

  add(kGivenKernelUnused, "{} was not used: no recorded VM is called {}; see `kvmprof guest list`");
  add(kStillSearchingGuests, "starting while the memory of {} is still being searched");
  add(kSampledBeforeItsTurn,
      "{:#guest sample} of {:#VM} came before kvmprof had looked into their guests, and have no "
      "names or stacks; record for longer, or name fewer VMs");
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

  add(kvm::kNoVmYet, "no VM was found running; any that starts will be included");
  add(kvm::kVmNotHereYet, "no running VM is called '{}'; it will be included when it starts");
  add(kvm::kVmsMayBeHidden, "{}");
  add(kvm::kGuestRamMissing,
      "{:size} of the guest's {:size} of RAM were not found in its VMM, so stacks and processes "
      "there "
      "are left out; KVM's memslots would have all of it: see `kvmprof check memslots`");
  add(guest::kJiffiesStoodStill,
      "the guest ran outside its kernel while that kernel's clock stood still, so it has rebooted; "
      "its "
      "samples have no names until a kernel's clock ticks");
  add(guest::kGuestPanicked, "the guest's kernel has panicked");
  add(guest::kGuestStuck,
      "the guest's kernel runs but its clock stands still: it has hung, spins with interrupts off, "
      "or idles without leaving the guest");
  add(guest::kDumpedStacksGuessed,
      "these stacks are guesses: they were found by scanning, and may hold stale callers");
  add(guest::kDumpedVcpuWithoutStack, "vCPU {} has no stack: it was offline or ran a nested guest");
  add(guest::kNoGuestModules, "the guest's modules are left out: {}");
  add(guest::kModuleListDamaged, "the guest's list of modules is damaged: some may be left out");
  add(guest::kModuleListChanging,
      "the guest's list of modules changed while it was read: some may be left out");
  add(guest::kModuleDamaged, "cannot read all of the guest's module {}: {}");
  add(guest::kModuleMemberUnknown, "the {} of the guest's modules are left out: {}");
  add(guest::kModuleUsersDamaged,
      "a list of a module's users is damaged, or changed while it was read");
  add(guest::kTaskListDamaged,
      "the guest's lists of tasks are damaged, too long or changing: some may be left out");
  add(guest::kGuestFileTooLarge,
      "a program's symbols and unwind tables take over {} MiB, so some stay out of the recording; "
      "give its file with --guestroot when reading");
  add(guest::kGuestFilesAtLimit,
      "{} MiB of its programs' symbols and code were copied, which is the limit; give the files of "
      "later ones with --guestroot when reading");
  add(guest::kGuestFilesLate,
      "its programs' symbols and code could not be copied as fast as they were sampled, so some "
      "samples lack names or frames; give the files with --guestroot when reading");
  add(guest::kGuestJitMapLost,
      "a /tmp/perf-PID.map is gone or has over {} MiB, so that process's generated code has no "
      "names");
  add(guest::kNoPageCache,
      "its samples have processes and programs, but build ids only where a process has touched "
      "a file's first page: its kallsyms has no data symbols (CONFIG_KALLSYMS_ALL)");
  add(guest::kNoVmaLayout, "its samples have processes, but no programs: {}");
  add(guest::kNoWaitLayout, "its waiting tasks cannot be sampled: {}");
  add(guest::kWaitsChanged,
      "dropped {} of {:#stack} of waiting tasks, which woke while they were read");
  add(guest::kWaitsUnfinished, "{} of {:#stack} of waiting tasks are unfinished");
  add(guest::kTaskStacksUnfinished,
      "{} of {:#user stack} end early: they are very deep, or the guest's memory lacks a page of "
      "them or of their unwind tables");
  add(guest::kTooManyStackCopies,
      "the tasks' stacks take over {} MiB, so the later ones end with the kernel's frames");
  add(guest::kWaitsPutOff,
      "there was no time to read {:#waiting task} before the recording ended; record for longer");
  add(guest::kNoTaskLayout,
      "its samples have the kernel's names, but no processes or programs: {}");

  add(probe::kProbeDied, "the probe of VM {} was killed or got stuck; only plain samples follow");
  add(probe::kVmmNotRestored,
      "could not put back the signal mask and kvm_valid_regs of a vCPU of VM {}; they do no harm");
  add(probe::kWatcherCutShort,
      "VM {} was still being read when the recording had to end, so some samples may lack names");
  add(probe::kWatcherFailed, "stopped watching VM {}: {}");
  add(probe::kNoCaptureOfStacks, "samples of VM {} will lack guest stacks: {}");
  add(probe::kNoCaptureOfTasks, "samples of VM {} will lack guest tasks: {}");
  add(probe::kNoKernelForNames,
      "{}; without one its samples have only the names that options give");
  add(probe::kNoKernelForStacks,
      "{}; without one its samples have no names and no stacks, but --guest-unwind fp or scan "
      "works for any guest that is not encrypted");
  add(kvm::kNotConfined, "a guest's memory is parsed without a sandbox: {}");
  add(probe::kRegistersHidden,
      "its samples show no addresses, so the guest is taken to be encrypted and its vCPUs are left "
      "alone");
  add(probe::kVmmUnreadable, "{}; recording plain samples");
  add(probe::kNoUnwindPlan, "{}; recording it without stacks");
}

}  // namespace kvmprof::cli
