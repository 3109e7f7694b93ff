#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::resolve {

// Records, and their share.
inline constexpr Counter<uint64_t, double> kRecordsWereLost{"records_were_lost"};
inline constexpr Counter<> kRecordsAreBeingLost{"records_are_being_lost"};
inline constexpr Counter<uint64_t> kUndecodedRecords{"undecoded_records"};
inline constexpr Counter<uint64_t> kBrokenCounts{"broken_counts"};                   // samples
inline constexpr Counter<std::string> kGuessedStacks{"guessed_stacks"};              // the VM
inline constexpr Counter<std::string> kHostFlaggedAsGuest{"host_flagged_as_guest"};  // the VM

// The path.
inline constexpr Counter<std::string> kMappedFileReplaced{"mapped_file_replaced"};
inline constexpr Counter<std::string> kMappedFileAmbiguous{"mapped_file_ambiguous"};
inline constexpr Counter<std::string> kMappedFileChanged{"mapped_file_changed"};
inline constexpr Counter<std::string> kMappedFileMisfits{"mapped_file_misfits"};
inline constexpr Counter<std::string> kMappedFileOfOtherHost{"mapped_file_of_other_host"};
inline constexpr Counter<std::string> kMappedFileUnconfirmed{"mapped_file_unconfirmed"};

inline constexpr Counter<std::string> kForeignStacks{"foreign_stacks"};  // the architecture
// The share of stacks, the bytes that were copied, and a better size.
inline constexpr Counter<double, uint64_t, uint64_t> kStacksCut{"stacks_cut"};
inline constexpr Counter<double, uint64_t> kStacksCutAtLimit{"stacks_cut_at_limit"};
inline constexpr Counter<double> kStacksLackGuestFile{"stacks_lack_guest_file"};
inline constexpr Counter<double> kStacksLeaveExcerpt{"stacks_leave_excerpt"};
inline constexpr Counter<double> kStacksNotInRoot{"stacks_not_in_root"};
inline constexpr Counter<double> kStacksUnfinished{"stacks_unfinished"};
inline constexpr Counter<uint64_t> kTooManyJitLines{"too_many_jit_lines"};

inline constexpr Counter<> kNoTraceToDecode{"no_trace_to_decode"};
inline constexpr Counter<> kTraceLacksBranches{"trace_lacks_branches"};
inline constexpr Counter<> kTraceLacksSwitches{"trace_lacks_switches"};
inline constexpr Counter<> kSleepStatesSkipped{"sleep_states_skipped"};
inline constexpr Counter<> kTraceLacksKernelCode{"trace_lacks_kernel_code"};
inline constexpr Counter<std::string> kTraceLacksGuestCode{"trace_lacks_guest_code"};  // the VM
inline constexpr Counter<std::string> kTraceLacksCode{"trace_lacks_code"};             // the path
// Gaps in traces, by their cause.
inline constexpr Counter<uint64_t> kTraceIsDamaged{"trace_is_damaged"};
inline constexpr Counter<uint64_t> kTraceLeftKnownCode{"trace_left_known_code"};
inline constexpr Counter<uint64_t> kTraceMisfits{"trace_misfits"};
inline constexpr Counter<uint64_t> kTraceOverflowed{"trace_overflowed"};
inline constexpr Counter<uint64_t> kTraceWasLost{"trace_was_lost"};
inline constexpr Counter<uint64_t> kTraceIsEndless{"trace_is_endless"};
inline constexpr Counter<uint64_t> kTraceHasSnapshots{"trace_has_snapshots"};

// The path of a JIT map or dump.
inline constexpr Counter<std::string, std::string> kJitFileOfAnotherMachine{
    "jit_file_of_another_machine"};  // and the recording's host
inline constexpr Counter<std::string> kJitFileNewerThanProcess{"jit_file_newer_than_process"};
inline constexpr Counter<std::string> kJitFileOfEitherProgram{"jit_file_of_either_program"};
inline constexpr Counter<std::string> kJitDumpHasOtherClock{"jit_dump_has_other_clock"};
inline constexpr Counter<uint64_t> kJitNamesOverlap{"jit_names_overlap"};  // the pid

// Of several recordings.
inline constexpr Counter<std::string> kRecordingLeftOut{"recording_left_out"};  // the error
inline constexpr Counter<std::string> kRecordingBrokeOff{"recording_broke_off"};
// How many, and the first that had the note.
inline constexpr Counter<uint64_t, std::string> kMoreRecordingsAlike{"more_recordings_alike"};

}  // namespace kvmprof::resolve
