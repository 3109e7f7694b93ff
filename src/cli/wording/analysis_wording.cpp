#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/output/output_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_analysis() {
  using namespace analysis;
  add(kUnnamedKernel,
      "{:.1f}% of the samples have no name, in the host's kernel (most in {}): pass as --kallsyms "
      "a copy of /proc/kallsyms that root made while that code was loaded");
  add(kUnnamedOutsideKernel,
      "{:.1f}% of the samples have no name, in the host's kernel but outside its symbols, as in "
      "trampolines and code that was freed after boot; for BPF programs, set "
      "net.core.bpf_jit_kallsyms to 1 and record again as root");
  add(kUnnamedStripped,
      "{:.1f}% of the samples have no name, in programs without symbols (most in {}): install "
      "their debug symbols, under --symfs if that is given");
  add(kUnnamedNoFile,
      "{:.1f}% of the samples have no name, in programs whose files were not found (most in {}): "
      "put {} under the folder that --symfs names");
  add(kUnnamedUncheckable,
      "{:.1f}% of the samples have no name, in programs for which the recording can confirm no "
      "file (most in {}): start them from files with build ids, and record again with `kvmprof "
      "record`");
  add(kUnnamedOutsideSymbols,
      "{:.1f}% of the samples have no name, in code that its file's symbol table leaves out (most "
      "in {}): if symbols were stripped, put the unstripped build in its place; "
      "otherwise --group-unnamed joins them by function");
  add(kUnnamedJit,
      "{:.1f}% of the samples have no name, in generated code (most in {}): have the runtime write "
      "/tmp/perf-PID.map");
  add(kUnnamedOutsideJitMap,
      "{:.1f}% of the samples have no name, in generated code that its JIT map lacks (most in {}): "
      "have the runtime write the map from its start, or again after the recording");
  add(kUnnamedUnmapped,
      "{:.1f}% of the samples have no name, in no recorded map: record with a larger -m if records "
      "were lost, and as root if the process was another user's");
  add(kUnnamedGuestKernel,
      "{:.1f}% of the samples have no name, in guest kernels (most in {}): record with --vm, or "
      "pass --guestkallsyms, or --guest-code for a guest with no OS");
  add(kUnmappedGuestKernel,
      "{:.1f}% of the samples have no name, in guest kernels: record with --vm, or pass "
      "--guestkallsyms, or --guest-code for a guest with no OS");
  add(kUnnamedOutsideGuestKernel,
      "{:.1f}% of the samples have no name, in guest kernels but outside their symbols, as in BPF "
      "programs; if a --guestkallsyms is older than a module, save it again");
  add(kUnnamedGuestNoTasks,
      "{:.1f}% of the samples have no name, in guest programs: their maps are not recorded; that "
      "takes --vm with -g or --guest-tasks, and a guest kernel with BTF");
  add(kUnmappedGuestUser,
      "{:.1f}% of the samples have no name, in guest programs whose process or map could not be "
      "read; the notes at the end of `record` say why");
  add(kUnnamedGuestStripped,
      "{:.1f}% of the samples have no name, in guest programs without symbols (most in {}): put "
      "its debug file at {} on this host, under --symfs if that is given");
  add(kUnnamedGuestNoBuildId,
      "{:.1f}% of the samples have no name, in guest programs with neither symbols nor a build id "
      "(most in {}): run unstripped builds, and record again");
  add(kUnnamedGuestNoFile,
      "{:.1f}% of the samples have no name, in guest programs whose files were not found (most in "
      "{}): pass a copy or mount of the guest's file system as --guestroot VM=DIR, or its disk as "
      "VM=IMAGE");
  add(kUnnamedGuestUncached,
      "{:.1f}% of the samples have no name, in guest programs whose symbols were not in the "
      "guest's memory (most in {}): pass a copy or mount of the guest's file system as --guestroot "
      "VM=DIR, or its disk as VM=IMAGE");
  add(kUnnamedGuestNotInRoot,
      "{:.1f}% of the samples have no name, in guest programs that the given folders and disks "
      "lack (most in {}): put {} under a new folder, and add that as a further --guestroot for the "
      "same VMs");
  add(kUnnamedGuestVdso,
      "{:.1f}% of the samples have no name, in code that guest kernels map into programs (most in "
      "{}): install the debug package of that kernel on this host");
  add(kUnnamedGuestJit,
      "{:.1f}% of the samples have no name, in code that guests generated (most in {}): have the "
      "runtime write /tmp/perf-PID.map, as with node --perf-basic-prof or python3 -X perf, and "
      "record without --no-guest-files");

  add(kUnknownVm, "--vm {} matches no sample; the recording has these guests: {}");
  add(kUnknownOwner, "--owner {} matches no VM; the recording has: {}");
  add(kNoBranchCycles,
      "the branches have no cycles, and so there are no blocks to show: the CPU does not count "
      "them, or -j no_cycles turned that off");
  add(kHaltsLeftOut,
      "left out {:.1f} s for which vCPUs were halted, as their guests' waiting tasks stand for "
      "that time");
  add(kClockLeavesOutTime,
      "{} leaves out a part of the running time, so threads are narrower than their wall-clock "
      "time; record with -e cpu-clock");
  add(kRunningTasksUnknown,
      "{:.1f}% of the guests' running time has no task, and stands apart from the tasks' waiting; "
      "record with -g or --guest-tasks");
  add(kVmWithoutGuests, "--vm {} matches no sample; the recording has no guest samples");
  add(kEventMissing, "{} has no event '{}' to compare");
  add(kEventNotInBaseline, "'{1}' of {0} is left out: the baseline has no such event");
  add(kEventRenamed, "'{1}' is compared with '{2}' of {0}");

  add(kBaseLacksEvent, "there are no samples of '{}' to compare with");
  add(kBaseEventRenamed, "'{}' is compared with '{}'");
  add(kExitsLeftOut,
      "left out {:#exit} ({:.1f}%) whose entry may have been lost; record with a larger -m");
  add(kDamagedKvmEvents, "skipped {:#event} with damaged fields");
  add(kUnnamedKernelExits,
      "{:.1f}% of the exits have no name, in guest kernels: record with --vm, or pass "
      "--guestkallsyms");
  add(kExitsOutsideSymbols,
      "{:.1f}% of the exits have no name, in guest kernels but outside their symbols, as in BPF "
      "programs; if a --guestkallsyms is older than a module, save it again");
  add(kUnnamedUserExits,
      "{:.1f}% of the exits have no name, in guest programs: an exit does not tell its process; "
      "for a guest with no OS, pass --guest-code or --guestvmlinux");
  add(kExitsWithoutComm,
      "{:.1f}% of the exits have no process: the guest switched tasks between the samples around "
      "them, or there were none");
  add(kExitsAcrossRecordings,
      "left out {:#exit} that had not ended when a recording did: at most one for each vCPU and "
      "file, and mostly halts");
  add(kSomeLackSteal,
      "steal cannot be told in {} of the {} recordings, so for the vCPUs of the others it counts "
      "as Unknown; record with 'kvmprof exits record'");
  add(kSomeLackTakers,
      "who ran while vCPUs waited is not in {} of the {} recordings, so the takers are those of "
      "the others");
  add(kNoTasksForExits,
      "the recording does not tell the processes behind exits; that takes 'exits record --vm VM "
      "--guest-tasks', and a guest kernel with BTF");
  add(kNoResourceTrees,
      "the devices of {} show as numbers: their names come from a Linux guest's memory, which "
      "'exits record --vm' reads");
  add(kNoInstructions, "no instructions for samples in {}: {}");

  add(output::kNotArchivedWithoutId, "left out {}: the recording has no build id for it");
  add(output::kNotArchivedNotFound, "left out {}: found no file with build id {}");
  add(output::kFoldedWithEvents,
      "each stack starts with its event, as there are several; --event picks one");
}

}  // namespace kvmprof::cli
