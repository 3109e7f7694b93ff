#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::output {

// The file's path, and its build id.
inline constexpr Counter<std::string> kNotArchivedWithoutId{"not_archived_without_id"};
inline constexpr Counter<std::string, std::string> kNotArchivedNotFound{"not_archived_not_found"};
inline constexpr Counter<> kFoldedWithEvents{"folded_with_events"};

}  // namespace kvmprof::output
