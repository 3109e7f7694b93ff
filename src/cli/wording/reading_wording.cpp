#include "kvmprof/resolve/resolve_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_reading() {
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
}

}  // namespace kvmprof::cli
