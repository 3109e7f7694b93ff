#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::symbols {

// Each begins with the file's path. Pairs are what the file has, and what was recorded.
inline constexpr Counter<std::string, std::string> kUnreadableFile{"unreadable_file"};
inline constexpr Counter<std::string, std::string, std::string> kOtherBuild{"other_build"};
inline constexpr Counter<std::string, std::string, std::string> kOtherGuestBuild{
    "other_guest_build"};
inline constexpr Counter<std::string, uint64_t, uint64_t> kOtherSize{"other_size"};
inline constexpr Counter<std::string> kUncheckableFile{"uncheckable_file"};
inline constexpr Counter<std::string> kOnlySizeFits{"only_size_fits"};
inline constexpr Counter<std::string, std::string> kOtherDebugFile{"other_debug_file"};
inline constexpr Counter<std::string, std::string, std::string> kNoSharedDwarf{"no_shared_dwarf"};
inline constexpr Counter<std::string, std::string> kMisplacedDebugFile{"misplaced_debug_file"};
inline constexpr Counter<std::string, std::string> kNoDwarfSupplement{"no_dwarf_supplement"};
inline constexpr Counter<std::string, std::string, std::string> kNoSplitDwarf{"no_split_dwarf"};
inline constexpr Counter<std::string> kUnreadableDwarf{"unreadable_dwarf"};
inline constexpr Counter<std::string, uint64_t> kBadJitLines{"bad_jit_lines"};
inline constexpr Counter<std::string> kDamagedJitFile{"damaged_jit_file"};
inline constexpr Counter<std::string> kJitFileOlderThanProcess{"jit_file_older_than_process"};
inline constexpr Counter<std::string> kJitFileOfAnotherUser{"jit_file_of_another_user"};

inline constexpr Counter<> kNoDebuginfodLibrary{"no_debuginfod_library"};

}  // namespace kvmprof::symbols
