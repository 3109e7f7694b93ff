#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/base/build_id.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::symbols {

enum class ServedFile : uint8_t { Program, Debug };

// Asks the servers in $DEBUGINFOD_URLS, and does nothing without it. No descriptor on failure, and
// nothing at all without libdebuginfod. A server may send anything, so check the build id.
std::optional<UniqueFd> fetch_from_debuginfod(const BuildId& id, ServedFile kind);

}  // namespace kvmprof::symbols
