#pragma once

#include <string_view>

#include "kvmprof/base/choices.h"
#include "kvmprof/output/report/report_plan.h"

namespace kvmprof::cli {

ChoiceNames call_graph_words();
// The value of `report -g`: words in any order, such as "fractal,2,callee". Throws UsageError.
void parse_call_graph_style(std::string_view text, output::TableChoices& choices);

}  // namespace kvmprof::cli
