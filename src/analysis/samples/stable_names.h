// Names without the pids and tids that perf puts into them, which hold for one run only.
#pragma once

#include <string_view>

#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/resolve/store/symbol_store.h"

namespace kvmprof::analysis {

// "[guest.kernel.kallsyms]" for "[guest.kernel.kallsyms.PID]", and "[JIT]" for "[JIT] tid PID".
inline std::string_view stable_dso_name(Name name, const resolve::SymbolStore& store) {
  const resolve::Dso* const dso = store.dso_called(name);
  return dso ? dso->stable_name() : std::string_view(*name);
}

// "[unknown]" for ":TID".
inline std::string_view stable_comm(Name comm, resolve::SymbolStore& store) {
  return store.comm_history().is_placeholder(comm) ? "[unknown]" : std::string_view(*comm);
}

// "[guest]" for a VM that is known only by its pid.
inline std::string_view stable_machine_label(const resolve::RecordedVm* vm) {
  return vm && vm->name.empty() ? "[guest]" : resolve::machine_label(vm);
}

}  // namespace kvmprof::analysis
