#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::guest {

// A text is the cause, after the module's name where there are two.
inline constexpr Counter<> kJiffiesStoodStill{"jiffies_stood_still"};
inline constexpr Counter<> kGuestPanicked{"guest_panicked"};
inline constexpr Counter<> kGuestStuck{"guest_stuck"};
inline constexpr Counter<std::string> kNoGuestModules{"no_guest_modules"};
inline constexpr Counter<> kModuleListDamaged{"module_list_damaged"};
inline constexpr Counter<> kModuleListChanging{"module_list_changing"};
inline constexpr Counter<std::string, std::string> kModuleDamaged{"module_damaged"};
// What is not known, and why there are no types to tell.
inline constexpr Counter<std::string, std::string> kModuleMemberUnknown{"module_member_unknown"};
inline constexpr Counter<> kModuleUsersDamaged{"module_users_damaged"};
inline constexpr Counter<> kTaskListDamaged{"task_list_damaged"};
inline constexpr Counter<std::string> kNoTaskLayout{"no_task_layout"};
inline constexpr Counter<std::string> kNoVmaLayout{"no_vma_layout"};
inline constexpr Counter<> kNoPageCache{"no_page_cache"};
inline constexpr Counter<uint64_t> kGuestFileTooLarge{"guest_file_too_large"};
inline constexpr Counter<uint64_t> kGuestFilesAtLimit{"guest_files_at_limit"};
inline constexpr Counter<> kGuestFilesLate{"guest_files_late"};
inline constexpr Counter<uint64_t> kGuestJitMapLost{"guest_jit_map_lost"};
inline constexpr Counter<std::string> kNoWaitLayout{"no_wait_layout"};
// So many of all walks.
inline constexpr Counter<uint64_t, uint64_t> kWaitsChanged{"waits_changed"};
inline constexpr Counter<uint64_t, uint64_t> kWaitsUnfinished{"waits_unfinished"};
inline constexpr Counter<uint64_t, uint64_t> kTaskStacksUnfinished{"task_stacks_unfinished"};
inline constexpr Counter<uint64_t> kTooManyStackCopies{"too_many_stack_copies"};  // MiB
inline constexpr Counter<uint64_t> kWaitsPutOff{"waits_put_off"};
inline constexpr Counter<> kDumpedStacksGuessed{"dumped_stacks_guessed"};
inline constexpr Counter<uint64_t> kDumpedVcpuWithoutStack{"dumped_vcpu_without_stack"};

}  // namespace kvmprof::guest
