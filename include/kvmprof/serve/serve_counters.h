#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::serve {

inline constexpr Counter<uint64_t> kHistoryCutShort{"history_cut_short"};  // its bytes
inline constexpr Counter<uint64_t> kWindowCutShort{"window_cut_short"};    // its bytes
inline constexpr Counter<uint64_t> kAnswerThinned{"answer_thinned"};       // its bytes
inline constexpr Counter<std::string, uint64_t> kTooManySeries{
    "too_many_series"};                                                // machine, limit
inline constexpr Counter<std::string> kAnswerFailed{"answer_failed"};  // the cause
inline constexpr Counter<> kServedTargetsEnded{"served_targets_ended"};

}  // namespace kvmprof::serve
