#pragma once

#include <cstdint>
#include <span>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/resolve/store/symbolizer.h"

namespace kvmprof::analysis {

// One note for each cause that leaves more than a trace of the samples without a name.
void note_unnamed(std::span<const uint64_t> samples_by_frame, const resolve::Stacks& stacks,
                  resolve::Symbolizer& symbolizer, Diagnostics& diagnostics);

}  // namespace kvmprof::analysis
