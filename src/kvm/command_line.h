#pragma once

#include <string_view>

#include "kvmprof/kvm/vm.h"

namespace kvmprof {

// Sets the name and the uuid from the text of /proc/PID/cmdline.
void identify_from_command_line(std::string_view cmdline, Vm& vm);

}  // namespace kvmprof
