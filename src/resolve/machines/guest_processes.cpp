#include "machines/guest_processes.h"

namespace kvmprof::resolve {

void GuestProcesses::announce(const perfdata::GuestTask& task, Name comm, uint64_t time) {
  announced_[task.vcpu_tid] = {time, task.space, {task.pid, task.tid, comm}};
}

void GuestProcesses::map(uint64_t space, const Mapping& mapping) {
  if (space == 0) return;  // the number of no space
  mapping.dso ? spaces_[space].map(mapping) : spaces_[space].unmap(mapping.range);
}

std::optional<GuestProcesses::Running> GuestProcesses::take_task(const perfdata::Sample& sample) {
  const auto entry = announced_.extract(sample.tid);
  if (!entry || entry.mapped().time != sample.time) return std::nullopt;
  Running task = entry.mapped().task;
  if (const auto found = spaces_.find(entry.mapped().space); found != spaces_.end()) {
    task.space = &found->second;
  }
  return task;
}

void GuestProcesses::move_between(SymbolStore& earlier, SymbolStore& store) {
  for (auto& [vcpu, announcement] : announced_) {
    Name& comm = announcement.task.comm;
    if (comm) comm = store.comm_history().import(comm, earlier.comm_history());
  }
  for (const auto& [number, space] : spaces_) store.keep_mapped(space);
}

}  // namespace kvmprof::resolve
