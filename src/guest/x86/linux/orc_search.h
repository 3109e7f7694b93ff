#pragma once

#include <optional>

#include "kvmprof/guest/modules/modules.h"
#include "kvmprof/unwind/x86/orc_table.h"

namespace kvmprof::guest {

// Found by its symbols, or else by its looks. Nothing for a kernel that was built without ORC.
std::optional<unwind::OrcTable> read_kernel_orc(const LinuxKernel& kernel);

// Probes the format if none is given.
std::optional<unwind::OrcTable> read_orc(const LinuxKernel& kernel, const OrcLocation& location,
                                         std::optional<unwind::OrcFormat> format);

}  // namespace kvmprof::guest
