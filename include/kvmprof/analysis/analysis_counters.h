#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::analysis {

// Samples without a name, by cause: their share in percent, the DSO that has most of them, and the
// file that would name those, if any would.
using UnnamedSamples = Counter<double, std::string, std::string>;
inline constexpr UnnamedSamples kUnnamedKernel{"unnamed_kernel"};
inline constexpr UnnamedSamples kUnnamedStripped{"unnamed_stripped"};
inline constexpr UnnamedSamples kUnnamedJit{"unnamed_jit"};
inline constexpr UnnamedSamples kUnnamedOutsideKernel{"unnamed_outside_kernel"};
inline constexpr UnnamedSamples kUnnamedOutsideSymbols{"unnamed_outside_symbols"};
inline constexpr UnnamedSamples kUnnamedOutsideJitMap{"unnamed_outside_jit_map"};
inline constexpr UnnamedSamples kUnnamedNoFile{"unnamed_no_file"};
inline constexpr UnnamedSamples kUnnamedUncheckable{"unnamed_uncheckable"};
inline constexpr UnnamedSamples kUnnamedUnmapped{"unnamed_no_map"};
inline constexpr UnnamedSamples kUnnamedGuestKernel{"unnamed_guest_kernel"};
inline constexpr UnnamedSamples kUnmappedGuestKernel{"unnamed_guest_kernel_no_map"};
inline constexpr UnnamedSamples kUnnamedOutsideGuestKernel{"unnamed_outside_guest_kernel"};
inline constexpr UnnamedSamples kUnnamedGuestNoTasks{"unnamed_guest_no_tasks"};
inline constexpr UnnamedSamples kUnmappedGuestUser{"unnamed_guest_user_no_map"};
inline constexpr UnnamedSamples kUnnamedGuestNoBuildId{"unnamed_guest_no_build_id"};
inline constexpr UnnamedSamples kUnnamedGuestStripped{"unnamed_guest_user_stripped"};
inline constexpr UnnamedSamples kUnnamedGuestNoFile{"unnamed_guest_user_no_file"};
inline constexpr UnnamedSamples kUnnamedGuestVdso{"unnamed_guest_vdso"};
inline constexpr UnnamedSamples kUnnamedGuestUncached{"unnamed_guest_uncached"};
inline constexpr UnnamedSamples kUnnamedGuestNotInRoot{"unnamed_guest_not_in_root"};
inline constexpr UnnamedSamples kUnnamedGuestJit{"unnamed_guest_jit"};

// The selector, and the labels of the recording's VMs.
inline constexpr Counter<std::string, std::string> kUnknownVm{"unknown_vm"};
inline constexpr Counter<std::string, std::string> kUnknownOwner{"unknown_owner"};
inline constexpr Counter<> kNoBranchCycles{"no_branch_cycles"};
inline constexpr Counter<double> kHaltsLeftOut{"halts_left_out"};
inline constexpr Counter<std::string> kClockLeavesOutTime{"clock_leaves_out_time"};  // the event
inline constexpr Counter<double> kRunningTasksUnknown{"running_tasks_unknown"};
inline constexpr Counter<std::string> kVmWithoutGuests{"vm_without_guests"};

// Of `diff`: each has a side's label first, and then events.
inline constexpr Counter<std::string, std::string> kEventMissing{"event_missing"};
inline constexpr Counter<std::string, std::string> kEventNotInBaseline{"event_not_in_baseline"};
inline constexpr Counter<std::string, std::string, std::string> kEventRenamed{"event_renamed"};

// Of `export --base`: events, the base's first.
inline constexpr Counter<std::string> kBaseLacksEvent{"base_lacks_event"};
inline constexpr Counter<std::string, std::string> kBaseEventRenamed{"base_event_renamed"};

// Of `exits`: a count, a share in percent, or both.
inline constexpr Counter<uint64_t, double> kExitsLeftOut{"exits_left_out"};
inline constexpr Counter<uint64_t> kDamagedKvmEvents{"damaged_kvm_events"};
inline constexpr Counter<double> kUnnamedKernelExits{"unnamed_kernel_exits"};
inline constexpr Counter<double> kExitsOutsideSymbols{"exits_outside_symbols"};
inline constexpr Counter<double> kUnnamedUserExits{"unnamed_user_exits"};
inline constexpr Counter<double> kExitsWithoutComm{"exits_without_comm"};
inline constexpr Counter<> kNoTasksForExits{"no_tasks_for_exits"};
inline constexpr Counter<uint64_t> kExitsAcrossRecordings{"exits_across_recordings"};
// How many recordings, and out of how many.
inline constexpr Counter<uint64_t, uint64_t> kSomeLackSteal{"some_lack_steal"};
inline constexpr Counter<uint64_t, uint64_t> kSomeLackTakers{"some_lack_takers"};
inline constexpr Counter<std::string> kNoResourceTrees{"no_resource_trees"};  // the VMs' labels

inline constexpr Counter<std::string, std::string> kNoInstructions{"no_instructions"};  // DSO, why

}  // namespace kvmprof::analysis
