#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/output/output_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_analysis() {
  using namespace analysis;
  add(kUnnamedKernel,
      "{:.1f}% of the samples have no name, in the host's kernel (most in {}): pass --kallsyms or "
      "--vmlinux");
  add(kUnnamedStripped,
      "{:.1f}% of the samples have no name, in programs without symbols (most in {}): install "
      "their debug symbols");
  add(kUnnamedJit,
      "{:.1f}% of the samples have no name, in generated code (most in {}): have the runtime write "
      "/tmp/perf-PID.map");
  add(kUnnamedUnmapped,
      "{:.1f}% of the samples have no name, in no recorded map: its record may have been lost");
  add(kUnnamedGuestKernel,
      "{:.1f}% of the samples have no name, in guest kernels (most in {}): record with --vm, or "
      "pass --guestkallsyms, or --guest-code for a guest with no OS");
  add(kUnmappedGuestKernel,
      "{:.1f}% of the samples have no name, in guest kernels: record with --vm, or pass "
      "--guestkallsyms, or --guest-code for a guest with no OS");
  add(kUnnamedGuestUser,
      "{:.1f}% of the samples have no name, in guest programs (most in {}): their maps are not "
      "recorded; that takes --vm with -g or --guest-tasks");
  add(kUnmappedGuestUser,
      "{:.1f}% of the samples have no name, in guest programs: their maps are not recorded; that "
      "takes --vm with -g or --guest-tasks");
  add(kUnnamedGuestStripped,
      "{:.1f}% of the samples have no name, in guest programs without symbols (most in {}): put "
      "their debug files under --guestroot, or on this host");
  add(kUnnamedGuestNoFile,
      "{:.1f}% of the samples have no name, in guest programs whose files were not found (most in "
      "{}): pass a copy or mount of the guest's file system as --guestroot VM=DIR");
  add(kUnnamedGuestVdso,
      "{:.1f}% of the samples have no name, in code that guest kernels map into programs (most in "
      "{}): install the debug package of that kernel on this host");
  add(kUnnamedGuestJit,
      "{:.1f}% of the samples have no name, in code that guests generated (most in {}): have the "
      "runtime write /tmp/perf-PID.map, as with node --perf-basic-prof or python3 -X perf, and "
      "record again");
  add(kUnnamedGuestUncached,
      "{:.1f}% of the samples have no name, in guest programs whose symbols were not in the "
      "guest's memory (most in {}): pass --guest-disks on its host, or its disk as --guestroot "
      "VM=IMAGE");
  add(kUnnamedGuestNotInRoot,
      "{:.1f}% of the samples have no name, in guest programs that the guest's given files lack "
      "(most in {}): pass a folder with that build at that path as another --guestroot VM=DIR");

  add(kUnknownVm, "--vm {} matches no sample; the recording has these guests: {}");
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
  add(kUnnamedUserExits,
      "{:.1f}% of the exits have no name, in guest programs: an exit does not tell its process; "
      "for a guest with no OS, pass --guest-code or --guestvmlinux");
  add(kNoInstructions, "no instructions for samples in {}: {}");

  add(output::kNotArchivedWithoutId, "left out {}: the recording has no build id for it");
  add(output::kNotArchivedNotFound, "left out {}: found no file with build id {}");
  add(output::kFoldedWithEvents,
      "each stack starts with its event, as there are several; --event picks one");
}

}  // namespace kvmprof::cli
