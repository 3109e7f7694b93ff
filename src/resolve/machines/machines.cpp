#include "machines/machines.h"

#include <utility>

#include "kvmprof/base/overloaded.h"

namespace kvmprof::resolve {

Machines::Machines(perfdata::Reader& reader, const SessionSettings& settings,
                   Diagnostics& diagnostics)
    : finder_(settings.kernel_files, settings.paths, diagnostics),
      catalog_(reader, settings.paths, names_, diagnostics),
      kernel_(reader.metadata(), catalog_, finder_),
      threads_(names_),
      exit_sites_(settings.resolved == Resolved::Exits ? ExitSites(reader.metadata())
                                                       : ExitSites()),
      guests_(reader, catalog_, finder_, threads_, names_, exit_sites_, settings) {}

void Machines::apply(const perfdata::Sideband& record) {
  std::visit(Overloaded{[&](const perfdata::MmapRecord& map) { apply(map); },
                        [&](const perfdata::CommRecord& comm) { threads_.apply(comm); },
                        [&](const perfdata::TaskRecord& task) {
                          threads_.apply(task);
                          guests_.apply(task);
                        },
                        [&](const perfdata::KsymbolRecord& symbol) { kernel_.apply(symbol); },
                        [](const perfdata::LostRecord&) {}, [](const perfdata::SwitchRecord&) {}},
             record.what);
}

void Machines::apply(const perfdata::Extension& extension, uint64_t time) {
  std::visit(Overloaded{[&](const perfdata::FileIdentity& identity) { catalog_.learn(identity); },
                        [&](const perfdata::GuestTask& task) { guests_.apply(task, time); },
                        [](const perfdata::Heartbeat&) {}, [](const perfdata::FullRing&) {},
                        [&](const auto& about_guest) { guests_.apply(about_guest); }},
             extension);
}

void Machines::apply(const perfdata::MmapRecord& map) {
  if (perfdata::is_guest(map.mode)) {
    guests_.apply(map);
  } else if (map.mode == perfdata::CpuMode::Kernel) {
    kernel_.apply(map);
  } else {
    threads_.get(map.pid, map.tid).space->map(catalog_.user_mapping(map));
  }
}

Name Machines::comm_of(const perfdata::Sideband& record) {
  return std::visit(
      [&](const auto& what) {
        if constexpr (requires { what.tid; }) {
          return threads_.get(what.pid, what.tid).comm;
        } else {
          return threads_.get(record.id.pid, record.id.tid).comm;
        }
      },
      record.what);
}

Task Machines::identify(perfdata::Sample& sample, std::span<const perfdata::Record> upcoming,
                        AddressSpaces& spaces) {
  if (perfdata::is_guest(sample.mode)) return guests_.identify(sample, upcoming, spaces);
  const Thread& thread = threads_.get(sample.pid, sample.tid);
  spaces.kernel = kernel_.space();
  spaces.user = *thread.space;
  return {.comm = thread.comm};
}

void Machines::renew(Stacks& stacks, const std::function<void(TableCompactor&)>& carry_over) {
  const NamePool old_names = std::exchange(names_, {});
  const Stacks old_stacks = std::exchange(stacks, {});
  TableCompactor compactor(old_stacks, stacks, names_);
  carry_over(compactor);
  threads_.renew(compactor);
  guests_.renew(compactor);
  kernel_.keep_dsos(compactor);
  catalog_.renew(compactor);
}

}  // namespace kvmprof::resolve
