#pragma once

#include <cstdint>
#include <string_view>

#include "kvmprof/base/build_id.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::symbols {

enum class ServedFile : uint8_t { Program, Debug };

// Asks the servers in $DEBUGINFOD_URLS, and does nothing without it. Gives no descriptor on
// failure. A server may send anything, so check the build id.
UniqueFd fetch_from_debuginfod(const BuildId& id, ServedFile kind);

// Why the servers in $DEBUGINFOD_URLS cannot be asked. Empty when they can, or there are none.
std::string_view debuginfod_obstacle();

}  // namespace kvmprof::symbols
