#include "machines/machines.h"

#include "kvmprof/base/overloaded.h"

namespace kvmprof::resolve {

Machines::Machines(perfdata::RecordSource& source, SymbolStore& store,
                   const ResolverSettings& settings, Diagnostics& diagnostics)
    : finder_(settings.kernel_files, settings.paths, diagnostics),
      catalog_(source, store, settings.paths, diagnostics),
      jit_(source, catalog_, settings.paths),
      kernel_(source.metadata(), catalog_, finder_),
      threads_(store.comm_history()),
      cgroups_(store.comm_history()),
      exit_sites_(settings.resolved == Resolved::Exits ? ExitSites(source.metadata())
                                                       : ExitSites()),
      guests_(source, catalog_, finder_, kernel_.facts(), threads_, store, exit_sites_, settings),
      owners_(source, threads_, settings.foresees_owners) {}

void Machines::apply(const perfdata::Sideband& record) {
  jit_.apply(record);
  std::visit(Overloaded{[&](const perfdata::MmapRecord& map) { apply(map); },
                        [&](const perfdata::CommRecord& comm) {
                          threads_.apply(comm);
                          guests_.lives().apply(comm);
                          owners_.apply(comm);
                        },
                        [&](const perfdata::TaskRecord& task) {
                          threads_.apply(task);
                          cgroups_.apply(task);
                          guests_.lives().apply(task);
                          owners_.apply(task);
                        },
                        [&](const perfdata::KsymbolRecord& symbol) { kernel_.apply(symbol); },
                        [&](const perfdata::CgroupRecord& cgroup) { cgroups_.apply(cgroup); },
                        [&](const perfdata::NamespacesRecord& spaces) { cgroups_.apply(spaces); },
                        [](const perfdata::LostRecord&) {}, [](const perfdata::SwitchRecord&) {}},
             record.what);
}

void Machines::apply(const perfdata::Extension& extension, const perfdata::Record& record) {
  const uint64_t time = record.time;
  std::visit(Overloaded{[&](const perfdata::FileIdentity& identity) { catalog_.learn(identity); },
                        [&](const perfdata::GuestTask& task) { guests_.apply(task, time); },
                        [&](const perfdata::VmDescription& vm) {
                          guests_.apply(vm, time);
                          owners_.apply(vm);
                        },
                        [](const perfdata::Heartbeat&) {}, [](const perfdata::FullRing&) {},
                        [](const perfdata::RecordingTraits&) {}, [](const perfdata::CpuTaken&) {},
                        [](const perfdata::VcpuHeld&) {}, [](const perfdata::VmCounters&) {},
                        [](const perfdata::GuestResources&) {},
                        [&](const perfdata::HostKernelSymbols& host) {
                          finder_.offer_for_host(host.build_id, host.kallsyms);
                        },
                        [&](const perfdata::JitNames& names) { jit_.apply(names); },
                        [&](const perfdata::GuestSymbolTable& it) { guests_.apply(it, record); },
                        [&](const perfdata::GuestCode& code) { guests_.apply(code, record); },
                        [&](const auto& about_guest) { guests_.apply(about_guest); }},
             extension);
}

void Machines::apply(const perfdata::MmapRecord& map) {
  if (perfdata::is_guest(map.mode)) {
    guests_.apply(map);
  } else if (map.mode == perfdata::CpuMode::Kernel) {
    kernel_.apply(map);
  } else {
    threads_.get(map.pid, map.tid).mm->map(catalog_.user_mapping(map));
    owners_.apply(map);
  }
}

Name Machines::comm_of(const perfdata::Sideband& record) {
  return std::visit(
      [&](const auto& what) {
        if constexpr (requires { what.tid; }) {
          return threads_.get(what.pid, what.tid).comm;
        } else {
          return comm_of(record.id);
        }
      },
      record.what);
}

void Machines::identify(perfdata::Sample& sample, std::span<const perfdata::Record> upcoming,
                        Task& task, AddressSpaces& spaces) {
  if (perfdata::is_guest(sample.mode)) {
    task = guests_.identify(sample, upcoming, spaces);
    task.owner = task.vm;
    task.side = Side::Guest;
    return cgroups_.describe(sample, task);
  }
  const RecordedVm* const owner = owners_.owner_of(sample, upcoming, guests_.lives());
  const Side program = owner ? Side::Vmm : Side::HostUser;
  const Thread& thread = threads_.get(sample.pid, sample.tid);
  spaces.kernel = kernel_.space();
  spaces.user = *thread.mm;
  spaces.generated = nullptr;
  task = blank_task_;
  task.comm = thread.comm;
  task.owner = owner;
  task.side = sample.mode == perfdata::CpuMode::User ? program : Side::HostKernel;
  cgroups_.describe(sample, task);
}

void Machines::move_to(SymbolStore& store) {
  guests_.move_to(store);
  threads_.move_to(store);
  cgroups_.move_to(store, threads_);
  kernel_.keep_dsos_in(store);
  jit_.forget_the_past();
  catalog_.move_to(store);
}

}  // namespace kvmprof::resolve
