#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::events {

inline constexpr Counter<> kAllCpusIgnored{"all_cpus_ignored"};
inline constexpr Counter<uint64_t, uint64_t> kFrequencyLowered{"frequency_lowered"};
inline constexpr Counter<> kGroupReadNotInherited{"group_read_not_inherited"};
inline constexpr Counter<> kStacksNotDeferred{"stacks_not_deferred"};
inline constexpr Counter<> kFewUnwindRegisters{"few_unwind_registers"};
inline constexpr Counter<> kPerThreadIgnored{"per_thread_ignored"};
inline constexpr Counter<> kTraceWithoutTimes{"trace_without_times"};
inline constexpr Counter<uint64_t, uint64_t> kTracePartsTooShort{"trace_parts_too_short"};
inline constexpr Counter<> kNoCycles{"no_cycles"};
inline constexpr Counter<> kClockForMediatedPmu{"clock_for_mediated_pmu"};
inline constexpr Counter<> kHoldsShareACounter{"holds_share_a_counter"};
// With the event's name.
inline constexpr Counter<std::string> kGuestsLeftOutForMediatedPmu{
    "guests_left_out_for_mediated_pmu"};
inline constexpr Counter<std::string> kHoldsOnSomeCpus{"holds_on_some_cpus"};
inline constexpr Counter<uint64_t> kThreadsMayBeMissed{"threads_may_be_missed"};
inline constexpr Counter<uint64_t> kLateThreadsMayBeMissed{"late_threads_may_be_missed"};
inline constexpr Counter<uint64_t> kThreadsRefused{"threads_refused"};
inline constexpr Counter<uint64_t> kCommandLeftRunning{"command_left_running"};
// Of --control: with what was sent, or why no answer could be.
inline constexpr Counter<std::string> kUnknownControlCommand{"unknown_control_command"};
inline constexpr Counter<std::string> kUnknownControlEvent{"unknown_control_event"};
inline constexpr Counter<std::string> kAckNotSent{"ack_not_sent"};
// The last fact of each explains a limit, in the words that errors use too (kernel_limits.h).
inline constexpr Counter<std::string> kUserSpaceOnly{"user_space_only"};
inline constexpr Counter<std::string> kRingsShared{"rings_shared"};
inline constexpr Counter<uint64_t, uint64_t, std::string> kRingsShrunk{"rings_shrunk"};

}  // namespace kvmprof::events
