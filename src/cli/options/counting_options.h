// The options of `stat` that say what is counted, and for how long.
#pragma once

#include "kvmprof/cli/command.h"
#include "kvmprof/counting/count_settings.h"

namespace kvmprof::cli {

void declare_counting(Options& options, counting::CountSettings& settings);
// Refuses options that contradict each other, and adds what the words before the command say.
void complete_counting(counting::CountSettings& settings, const Context& context);

}  // namespace kvmprof::cli
