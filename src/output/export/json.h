#pragma once

#include <string>
#include <string_view>

namespace kvmprof::output {

// With its quotes. It holds what printable() makes of `text`, and cannot end a script element.
std::string json_string(std::string_view text);

}  // namespace kvmprof::output
