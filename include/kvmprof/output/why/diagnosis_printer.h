#pragma once

#include <string>

#include "kvmprof/analysis/why/diagnosis.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

// With the path of a `recording` the commands that show more read that. Else they watch the VM.
void print_diagnosis(const analysis::Diagnosis& diagnosis, const std::string& recording,
                     TextBuffer& out);
void print_diagnosis_as_json(const analysis::Diagnosis& diagnosis, const std::string& recording,
                             TextBuffer& out);

}  // namespace kvmprof::output
