#include "kvmprof/analysis/samples/stable_names.h"

#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::analysis {

std::string_view stable_dso_name(Name name, const resolve::SymbolStore& store) {
  using Kind = resolve::Dso::Kind;
  const resolve::Dso* const dso = store.dso_called(name);
  if (!dso) return *name;
  if (dso->kind() == Kind::Jit) return perfdata::kJitName;
  const bool in_guest = dso->description().machine != resolve::MachineId::Host;
  if (dso->kind() == Kind::Kernel && in_guest) return perfdata::kGuestKernelName;
  return *name;
}

std::string_view stable_comm(Name comm, resolve::SymbolStore& store) {
  return store.comm_history().is_placeholder(comm) ? "[unknown]" : std::string_view(*comm);
}

std::string_view stable_machine_label(const resolve::RecordedVm* vm) {
  return vm && vm->name.empty() ? "[guest]" : resolve::machine_label(vm);
}

}  // namespace kvmprof::analysis
