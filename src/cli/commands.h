// Each is defined in the file of its name.
#pragma once

#include "kvmprof/cli/command.h"

namespace kvmprof {

extern const CommandInfo kKvmCommand;

}  // namespace kvmprof
