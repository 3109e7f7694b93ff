// The options that fill an EventShape.
#pragma once

#include "kvmprof/cli/parse/options.h"
#include "kvmprof/events/settings.h"

namespace kvmprof::cli {

// --filter, --all-user, --all-kernel and --group, which suit counting too. `lists` is where each
// -e puts its text.
void declare_narrowing(Options& options, const std::vector<std::string>& lists,
                       events::EventShape& shape);
// -b and -j.
void declare_branch_sampling(Options& options, events::EventShape& shape);
// All of them, for `record`.
void declare_shape(Options& options, events::SamplingSettings& sampling);

}  // namespace kvmprof::cli
