#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/perfdata/perfdata_counters.h"
#include "kvmprof/resolve/resolve_counters.h"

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
  add(kAuxBytes, "{}: skipped {:size} of AUX trace data, which only perf decodes");
  add(kMissingUserStacks, "{}: the deferred user stack of {:#sample} never came");
  add(kLateRecords, "{}: {:#record} came too late to be put in time order");

  using namespace resolve;
  add(kRecordsWereLost,
      "{:#record} ({:.1f}%) were lost while recording; a larger -m or a lower -F would help");
  add(kRecordsAreBeingLost, "records are being lost; a larger -m or a lower -F would help");
  add(kUndecodedRecords, "skipped {:#damaged record}");
  add(kGuessedStacks,
      "the stacks of {} are guesses: they were found by scanning, and may hold stale callers");
  add(kMappedFileReplaced,
      "no symbols for some samples in {}: the file that was mapped has been replaced; "
      "`kvmprof record` keeps such files by build id");
  add(kMappedFileAmbiguous,
      "no symbols for some samples in {}: several files had that path; "
      "`kvmprof record` keeps such files by build id");
  add(kForeignStacks,
      "stacks have only their kernel part: kvmprof unwinds x86 programs, and these are {}");
  add(kStacksCut,
      "{:.1f}% of the stacks were cut at the {} bytes that were copied; "
      "record with --call-graph dwarf,{}");
  add(kStacksCutAtLimit,
      "{:.1f}% of the stacks were cut at the {} bytes that were copied; "
      "no copy can be larger, but --call-graph fp needs none");
  add(kStacksLackGuestFile,
      "{:.1f}% of the stacks end in a guest's file that was not found; pass --guestroot VM=DIR");
  add(kStacksUnfinished,
      "{:.1f}% of the stacks could not be unwound to their end; report --stats says why");

  using namespace analysis;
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
}

}  // namespace kvmprof::cli
