#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::ksyms {

inline constexpr Counter<> kHostAddressUnknown{"host_address_unknown"};
inline constexpr Counter<> kHostKallsymsHidden{"host_kallsyms_hidden"};
inline constexpr Counter<> kHostKernelNotFound{"host_kernel_not_found"};
inline constexpr Counter<> kTooManyGuestKernels{"too_many_guest_kernels"};
inline constexpr Counter<std::string> kUnreadableGuestKernel{
    "unreadable_guest_kernel"};  // the error

// The first fact of these counters is the file. A guest and a reason may follow.
inline constexpr Counter<std::string> kStrippedVmlinux{"stripped_vmlinux"};
inline constexpr Counter<std::string> kUnconfirmedForHost{"unconfirmed_for_host"};
inline constexpr Counter<std::string> kUnconfirmedModuleFile{"unconfirmed_module_file"};
inline constexpr Counter<std::string, std::string, std::string> kOtherModuleBuild{
    "other_module_build"};
inline constexpr Counter<std::string> kModulesWithoutKallsyms{"modules_without_kallsyms"};
inline constexpr Counter<std::string> kModulesOfOtherBoot{"modules_of_other_boot"};
inline constexpr Counter<std::string, std::string> kRefusedForHost{"refused_for_host"};
inline constexpr Counter<std::string, std::string> kUnconfirmed{"unconfirmed"};
inline constexpr Counter<std::string, std::string> kUnconfirmedAndShifted{
    "unconfirmed_and_shifted"};
inline constexpr Counter<std::string, std::string, std::string> kRefusedForGuest{
    "refused_for_guest"};
inline constexpr Counter<std::string, std::string, std::string> kNothingFitsGuest{
    "nothing_fits_guest"};
inline constexpr Counter<std::string, std::string, std::string> kEqualRivals{"equal_rivals"};
inline constexpr Counter<std::string, std::string, std::string> kUnusedGuestFile{
    "unused_guest_file"};

}  // namespace kvmprof::ksyms
