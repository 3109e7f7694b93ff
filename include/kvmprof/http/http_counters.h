#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::http {

// Its pid, and how it ended.
inline constexpr Counter<uint64_t, std::string> kFrontEnded{"front_ended"};
inline constexpr Counter<std::string> kFrontNotStarted{"front_not_started"};
inline constexpr Counter<std::string> kSecretReadable{"secret_readable"};
inline constexpr Counter<std::string> kTokenInClear{"token_in_clear"};

}  // namespace kvmprof::http
