#pragma once

#include "kvmprof/analysis/why/diagnosis.h"

namespace kvmprof::analysis {

// By the wait's state and stacks. A frame without a name stands there as its file's, in brackets.
WaitKind kind_of_wait(const Cause::Wait& wait);

// Whether a vCPU that is sampled in this function of Linux has nothing to do.
bool is_idle_loop(std::string_view function);

}  // namespace kvmprof::analysis
