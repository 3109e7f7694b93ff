// Names without the pids and tids that perf puts into them, which hold for one run only.
#pragma once

#include <string_view>

#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

// "[guest.kernel.kallsyms]" for "[guest.kernel.kallsyms.PID]", and "[JIT]" for "[JIT] tid PID".
std::string_view stable_dso_name(Name name, const resolve::SymbolStore& store);
// "[unknown]" for ":TID".
std::string_view stable_comm(Name comm, resolve::SymbolStore& store);
// "[guest]" for a VM that is known only by its pid.
std::string_view stable_machine_label(const resolve::RecordedVm* vm);

}  // namespace kvmprof::analysis
