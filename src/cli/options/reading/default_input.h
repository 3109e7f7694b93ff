#pragma once

#include <string>

#include "kvmprof/cli/command.h"

namespace kvmprof::cli {

// The recording to read when no -i names one: the default file, or, if that is missing, "-" for a
// pipe that brings a recording. Takes nothing out of the pipe.
std::string default_input(const Context& context);

}  // namespace kvmprof::cli
