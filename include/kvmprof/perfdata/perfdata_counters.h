#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::perfdata {

// The first fact of each counter is the name of the input.
inline constexpr Counter<std::string> kOnlyHeader{"only_header"};
inline constexpr Counter<std::string> kChangedWhileRead{"changed_while_read"};
inline constexpr Counter<std::string> kKcoreNotCopied{"kcore_not_copied"};

// Why an input was read only up to its last whole record.
using EarlyEnd = Counter<std::string>;
inline constexpr EarlyEnd kCutShort{"cut_short"};
inline constexpr EarlyEnd kNeverFinished{"never_finished"};
inline constexpr EarlyEnd kImpossibleSize{"impossible_size"};
inline constexpr EarlyEnd kDamagedCompression{"damaged_compression"};
inline constexpr EarlyEnd kExpandsTooMuch{"expands_too_much"};

using InputCount = Counter<std::string, uint64_t>;
inline constexpr InputCount kUnknownRecords{"unknown_records"};
inline constexpr InputCount kUnknownFeatures{"unknown_features"};
inline constexpr InputCount kFeaturesNotForPipes{"features_not_for_pipes"};
inline constexpr InputCount kDamagedRecords{"damaged_records"};
inline constexpr InputCount kDamagedFeatures{"damaged_features"};
inline constexpr InputCount kAuxBytes{"aux_bytes"};
inline constexpr InputCount kMissingUserStacks{"missing_user_stacks"};
inline constexpr InputCount kLateRecords{"late_records"};

}  // namespace kvmprof::perfdata
