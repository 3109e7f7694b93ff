#pragma once

#include <span>
#include <string>
#include <string_view>

namespace kvmprof::cli {

// "; did you mean 'report'?" for the known words that are nearest, or nothing if none is near.
std::string suggestion_for(std::string_view typed, std::span<const std::string> known);

}  // namespace kvmprof::cli
