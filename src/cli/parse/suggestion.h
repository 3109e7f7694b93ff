#pragma once

#include <string>
#include <string_view>

#include "kvmprof/base/choices.h"

namespace kvmprof::cli {

// "; did you mean 'report'?" for the known words that are nearest, or nothing if none is near.
std::string suggestion_for(std::string_view typed, const ChoiceNames& known);

// For a missing or wrong word after a command such as "guest".
[[noreturn]] void refuse_subcommand(std::string_view command, std::string_view typed,
                                    const ChoiceNames& known);

}  // namespace kvmprof::cli
