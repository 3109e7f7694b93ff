#include "kvmprof/disks/disks_counters.h"
#include "kvmprof/inject/inject_counters.h"
#include "kvmprof/ksyms/ksyms_counters.h"
#include "kvmprof/perfdata/perfdata_counters.h"
#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/symbols/symbols_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_reading() {
  using namespace perfdata;
  add(kOnlyHeader, "{} is only the header of a recording: name its folder instead");
  add(kChangedWhileRead, "{} changed while it was read: records are missing");
  add(kCutShort, "{} is cut short: it was read up to its last whole record");
  add(kNeverFinished, "{} was never finished: it was read up to its last whole record");
  add(kImpossibleSize,
      "{} has a record whose size is impossible: it was read up to its last whole record");
  add(kDamagedCompression,
      "{} has damaged compressed data: it was read up to its last whole record");
  add(kExpandsTooMuch,
      "{} has compressed data that expands more than any real recording: "
      "it was read up to its last whole record");
  add(kUnknownRecords, "{}: skipped {:#record} that this version of kvmprof does not know");
  add(kUnknownFeatures,
      "{}: skipped {:#header feature} that this version of kvmprof does not know");
  add(kDamagedRecords, "{}: skipped {:#record} with damage, or of no known event");
  add(kDamagedFeatures, "{}: skipped {:#header feature} with damage, or cut short");
  add(kAuxBytes,
      "{}: skipped {:size} of AUX trace data; --itrace in script or report decodes Intel PT");
  add(kMissingUserStacks, "{}: the deferred user stack of {:#sample} never came");
  add(kLateRecords, "{}: {:#record} came too late to be put in time order");
  add(kFeaturesNotForPipes, "{}: left out {:#header feature} that perf 6.1 refuses in a pipe");
  add(kKcoreNotCopied, "{}: the copy is one file, without the kernel's code in kcore_dir");

  using namespace inject;
  add(kDumpNotInjected,
      "no code from {}: it is gone, or is not that process's; for a copy under DIR, pass --symfs "
      "DIR");
  add(kCodeOfUnknownTime,
      "{} has another clock than the recording: left out {:#function} whose addresses were used "
      "more than once; record with -k monotonic");
  add(kImagesElsewhere, "the folder of {} cannot be written: its functions' files go into {}");
  add(kNoBuildIdToInject, "no build id for {}: what was mapped is no longer there");
  add(kInjectedButNotCached, "some files are not in the build-id cache {}: {}");
  add(kBuildIdsOfAnotherMachine,
      "no build ids are taken from this machine, since the recording is from {}; if its files are "
      "under DIR, pass --symfs DIR");

  using namespace resolve;
  add(kRecordsWereLost,
      "{:#record} ({:.1f}%) were lost while recording; a larger -m or a lower -F would help");
  add(kRecordsAreBeingLost, "records are being lost; a larger -m or a lower -F would help");
  add(kUndecodedRecords, "skipped {:#damaged record}");
  add(kNoTraceToDecode, "the recording has no Intel PT trace to decode");
  add(kTraceLacksBranches, "the trace was recorded with branch=0, so it has no path to decode");
  add(kTraceLacksSwitches,
      "without times and context switches, all of a CPU's trace is taken for one thread's; record "
      "with --per-thread, or with tsc=1 and --switch-events");
  add(kSleepStatesSkipped, "the trace's events mwait, pwre, exstop and pwrx are left out");
  add(kTraceLacksKernelCode,
      "the trace leads into code of the host's kernel that is not at hand; record with --kcore, "
      "or give --vmlinux");
  add(kTraceLacksGuestCode,
      "the trace leads into code of {} that is not at hand; give --guestvmlinux for its kernel, "
      "or --guest-code if it runs its VMM's code");
  add(kTraceLacksCode, "the trace leads into {}, whose code is not at hand");
  add(kTraceIsDamaged, "the trace has {:#gap} at packets that are damaged or unknown");
  add(kTraceLeftKnownCode, "the trace has {:#gap} where its code is not at hand");
  add(kTraceMisfits,
      "the trace has {:#gap} where it does not match the code; a kernel changes its own, which "
      "record --kcore copies");
  add(kTraceOverflowed, "the trace has {:#gap} where the CPU could not write it fast enough");
  add(kTraceWasLost, "the trace has {:#gap} where data was lost; record with a larger -m ,PAGES");
  add(kTraceIsEndless, "the trace has {:#gap} where the code never comes to its next packet");
  add(kTraceHasSnapshots, "the trace has {:#gap} between snapshots");
  add(kBrokenCounts,
      "the counts in {:#sample} do not follow from earlier ones; periods there may be wrong");
  add(kGuessedStacks,
      "the stacks of {} are guesses: they were found by scanning, and may hold stale callers");
  add(kMappedFileReplaced,
      "no symbols for some samples in {}: the file that was mapped has been replaced; "
      "`kvmprof record` keeps such files by build id");
  add(kMappedFileAmbiguous,
      "no symbols for some samples in {}: several files had that path; "
      "`kvmprof record` keeps such files by build id");
  add(kMappedFileChanged,
      "no symbols from {}: it was written after the recording, which has no build id for it; put "
      "the file that ran under the folder that --symfs names");
  add(kMappedFileMisfits,
      "no symbols from {}: it is not the file that ran, whose code lay elsewhere in it; put that "
      "file under the folder that --symfs names");
  add(kMappedFileOfOtherHost,
      "no symbols from {}: the recording is of another host, and has no build id for it; put that "
      "host's file under the folder that --symfs names");
  add(kMappedFileUnconfirmed,
      "the names from {} are unconfirmed: the recording has no build id for it");
  add(kHostFlaggedAsGuest,
      "some samples that are flagged as those of guest {} lie in the host's kernel, and get no "
      "name");
  add(kForeignStacks,
      "stacks have only their kernel part: kvmprof unwinds x86 programs, and these are {}");
  add(kStacksCut,
      "{:.1f}% of the stacks were cut at the {} bytes that were copied; "
      "record with --call-graph dwarf,{}");
  add(kStacksCutAtLimit,
      "{:.1f}% of the stacks were cut at the {} bytes that were copied; "
      "no copy can be larger, but --call-graph fp needs none");
  add(kTooManyJitLines,
      "the guests' JIT maps have over {} lines, so later samples in their generated code have no "
      "names; record for a shorter time");
  add(kJitFileOfAnotherMachine,
      "no names from {}: the recording is from another machine, {}; if the file is from there "
      "too, pass --symfs /");
  add(kJitFileNewerThanProcess,
      "no names from {}: it was written after the process had ended; if it is a copy of that "
      "process's file, pass --symfs /");
  add(kJitFileOfEitherProgram,
      "no names from {} for a program that may not have written it: several with that pid made "
      "code; `kvmprof record` keeps the names of each");
  add(kJitDumpHasOtherClock,
      "{} has another clock than the recording, so addresses that it uses more than once have no "
      "name; record with `kvmprof record`");
  add(kJitNamesOverlap,
      "the generated code of process {} has no names: too many of its entries overlap");
  add(kRecordingLeftOut, "left out: {}");
  add(kRecordingBrokeOff, "only its start counts: {}");
  add(kMoreRecordingsAlike, "what was said of {1} holds for {0:#more recording}");
  add(kStacksLackGuestFile,
      "{:.1f}% of the stacks end in a guest's file that was not found; pass --guestroot VM=DIR");
  add(kStacksLeaveExcerpt,
      "{:.1f}% of the stacks end in a guest's file, at code for which the recording's excerpt has "
      "no unwind tables; pass the whole file with --guestroot VM=DIR");
  add(kStacksNotInRoot,
      "{:.1f}% of the stacks end in a guest's file that the given folders and disks lack; put the "
      "build that `kvmprof buildid-list` names under a new folder, and add that as a further "
      "--guestroot for the same VMs");
  add(kStacksUnfinished,
      "{:.1f}% of the stacks could not be unwound to their end; `kvmprof report --stats` counts "
      "the reasons, for the whole recording");

  using namespace disks;
  add(kOpeningDisks, "reading {} with libguestfs; its files are kept in {}");
  add(kNotOnDisks, "not found on {} as recorded: {:#file}, such as {}");
  add(kNoDisksNoted, "the recording names no disk of {}; pass --guestroot VM=IMAGE");
  add(kNotedDiskGone, "cannot read the disk of {} that was at {}; pass --guestroot VM=IMAGE");

  using namespace symbols;
  add(kUnreadableFile, "no symbols from {}: {}");
  add(kOtherBuild,
      "no symbols from {}: its build id is {}, but {} was recorded; put that build under the "
      "folder that --symfs names");
  add(kOtherGuestBuild,
      "no symbols from {}: its build id is {}, but {} was recorded; put that build under a new "
      "folder, and add that as a further --guestroot for the same VMs");
  add(kOtherSize,
      "no symbols from {}: it has {} bytes, but the guest's had {}; put that file under a new "
      "folder, and add that as a further --guestroot for the same VMs");
  add(kUncheckableFile,
      "no symbols from {}: the recording has neither a build id nor a size to check it by");
  add(kOnlySizeFits, "symbols come from {}; its size fits, but no build id confirms it");
  add(kOtherDebugFile,
      "{} is not used: it is of another build than {}; install the matching debug file");
  add(kNoSharedDwarf,
      "inlined functions of {} are missing: their names are in {} with build id {}; install that "
      "file");
  add(kMisplacedDebugFile,
      "{} is not used: its code is laid out otherwise than that of {}, as when a program is "
      "rewritten after linking; install a debug file that was made from the program as it is now");
  add(kNoDwarfSupplement,
      "inlined functions of {} are missing: their names are in the supplementary DWARF file {}, "
      "which is absent or of another build; install that file");
  add(kNoSplitDwarf,
      "inlined functions of {} are missing: its split DWARF, such as {}, is absent, unreadable or "
      "of another build; put the .dwo files of its build back, or their package at {}");
  add(kUnreadableDwarf,
      "source lines and inlined functions of {} are missing: its DWARF is damaged, or of a form or "
      "compression that kvmprof cannot read");
  add(kBadJitLines, "{}: skipped {:#line} not of the form START SIZE NAME");
  add(kDamagedJitFile, "{} is damaged: no names are taken from the rest of it");
  add(kJitFileOlderThanProcess,
      "no names from {}: it is older than the process, so an earlier one wrote it");
  add(kJitFileOfAnotherUser, "no names from {}: it belongs to another user than the process");
  add(kNoDebuginfodLibrary,
      "no files from debuginfod: libdebuginfod.so.1 cannot be loaded; install it, or unset "
      "DEBUGINFOD_URLS");

  using namespace ksyms;
  add(kHostAddressUnknown,
      "no symbols for the host's kernel: the recording lacks its address, as when kptr_restrict "
      "hides it; record as root, or give --kallsyms a copy from the same boot");
  add(kHostKallsymsHidden,
      "no symbols for the host's kernel: kptr_restrict hides the addresses in /proc/kallsyms; run "
      "as root, or give --kallsyms a copy that root made");
  add(kHostKernelNotFound,
      "no symbols for the host's kernel: it is not the one that runs here, nor in the build-id "
      "cache; give its --kallsyms or --vmlinux");
  add(kTooManyGuestKernels,
      "the recording carries too many guest kernels; the later ones are not used");
  add(kUnreadableGuestKernel, "{}");
  add(kStrippedVmlinux, "{} has no symbol table, so it gives code but no names");
  add(kUnconfirmedForHost,
      "the host's kernel takes its symbols from {}, but neither a build id nor its address "
      "confirms them");
  add(kUnconfirmedModuleFile,
      "the names from {} are unconfirmed: the recording has no build id for that module");
  add(kOtherModuleBuild,
      "no symbols from {}: its build id is {}, but {} was recorded; put that build under the "
      "folder that --symfs names");
  add(kModulesWithoutKallsyms, "{} is not used: no --guestkallsyms of the same boot was given");
  add(kModulesOfOtherBoot, "{} is not used: it is of another boot than the kallsyms next to it");
  add(kRefusedForHost, "{} is not used for the host: {}");
  add(kUnconfirmed,
      "{1} takes its symbols from {0}; the addresses fit, but no build id confirms it");
  add(kUnconfirmedAndShifted,
      "{1} takes its symbols from {0}, shifted as from another boot; the size of the text fits, "
      "but no build id confirms it");
  add(kRefusedForGuest, "{} is not used for {}: {}");
  add(kNothingFitsGuest,
      "{} is not used for {}: {}; give that guest's own, as --guestkallsyms VM=FILE");
  add(kEqualRivals,
      "{} and {} differ but fit {} equally, so neither is used; bind the right one alone, as "
      "VM=FILE");
  add(kUnusedGuestFile, "{0} is not used: {2}");
}

}  // namespace kvmprof::cli
