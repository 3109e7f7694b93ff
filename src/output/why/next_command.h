#pragma once

#include <string>

#include "kvmprof/analysis/why/diagnosis.h"

namespace kvmprof::output {

// The shell command that shows more of a cause. It has no text of the guest's.
std::string next_command(const analysis::Cause& cause, const analysis::Diagnosis& diagnosis,
                         const std::string& recording);

}  // namespace kvmprof::output
