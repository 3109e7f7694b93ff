#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::record {

// A number of samples, and their share in percent.
inline constexpr Counter<uint64_t, double> kLostSamples{"lost_samples"};
inline constexpr Counter<uint64_t, double> kMissedSamples{"missed_samples"};
inline constexpr Counter<uint64_t, double> kUserStacksOverdue{"user_stacks_overdue"};
inline constexpr Counter<uint64_t> kTraceTruncated{"trace_truncated"};
inline constexpr Counter<uint64_t> kTraceInterrupted{"trace_interrupted"};
inline constexpr Counter<> kTraceClockUnknown{"trace_clock_unknown"};
inline constexpr Counter<> kNoSnapshotTaken{"no_snapshot_taken"};
inline constexpr Counter<> kWaitsCutShort{"waits_cut_short"};
inline constexpr Counter<uint64_t> kLostSideband{"lost_sideband"};
inline constexpr Counter<uint64_t, uint64_t> kThrottled{"throttled"};

inline constexpr Counter<std::string> kKernelAddressesHidden{"kernel_addresses_hidden"};
inline constexpr Counter<uint64_t, uint64_t> kProcessMapsHidden{"process_maps_hidden"};
inline constexpr Counter<uint64_t, std::string> kLateProcessLeftOut{"late_process_left_out"};
inline constexpr Counter<std::string> kCacheNotFilled{"cache_not_filled"};
inline constexpr Counter<std::string> kChangedBeforeSaving{"changed_before_saving"};
inline constexpr Counter<std::string, std::string> kJitFileNotKept{"jit_file_not_kept"};
inline constexpr Counter<std::string, std::string> kOldFileNotDeleted{"old_file_not_deleted"};
inline constexpr Counter<std::string> kNotCachedInTime{"not_cached_in_time"};
inline constexpr Counter<std::string> kOldFileChanged{"old_file_changed"};
inline constexpr Counter<std::string, std::string> kSeriesNameTaken{"series_name_taken"};
inline constexpr Counter<std::string, std::string> kSeriesFileMoved{"series_file_moved"};
inline constexpr Counter<std::string, std::string> kSeriesFileRestored{"series_file_restored"};
inline constexpr Counter<std::string> kSeriesFileOverwritten{"series_file_overwritten"};
inline constexpr Counter<std::string, std::string> kSeriesFileNotRenamed{"series_file_not_renamed"};
inline constexpr Counter<std::string, std::string> kSwitchPutOff{"switch_put_off"};
inline constexpr Counter<uint64_t> kSizeLimitReached{"size_limit_reached"};
inline constexpr Counter<uint64_t, uint64_t> kSamplesOverwritten{"samples_overwritten"};
inline constexpr Counter<uint64_t, uint64_t> kDebugFilesNotServed{"debug_files_not_served"};
inline constexpr StatusLine<std::string> kFileFinished{{"file_finished"}};

inline constexpr Counter<std::string, std::string> kGivenKernelUnused{"given_kernel_unused"};
inline constexpr Counter<std::string> kStillSearchingGuests{"still_searching_guests"};
inline constexpr Counter<std::string, std::string, std::string> kEventCannotHold{
    "event_cannot_hold"};
inline constexpr Counter<uint64_t, uint64_t> kSampledBeforeItsTurn{"sampled_before_its_turn"};
inline constexpr Counter<std::string> kSamplesHoldVcpus{"samples_hold_vcpus"};

// The first fact of each is the VM's label.
inline constexpr Counter<std::string, std::string> kProbeNotStarted{"probe_not_started"};
inline constexpr StatusLine<std::string, uint64_t, double, double> kVcpuHolds{{"vcpu_holds"}};
// Then the share of the VM's samples, their number, and the counts by cause.
using ShortfallCounter = Counter<std::string, double, uint64_t, std::string>;
inline constexpr ShortfallCounter kGuestStacksMissing{"guest_stacks_missing"};
inline constexpr ShortfallCounter kGuestTasksMissing{"guest_tasks_missing"};
inline constexpr ShortfallCounter kGuestStacksUnfinished{"guest_stacks_unfinished"};
inline constexpr ShortfallCounter kGuestTasksUnknown{"guest_tasks_unknown"};
inline constexpr ShortfallCounter kGuestBuildIdsMissing{"guest_build_ids_missing"};
inline constexpr ShortfallCounter kGuestStackCopiesShort{"guest_stack_copies_short"};

}  // namespace kvmprof::record
