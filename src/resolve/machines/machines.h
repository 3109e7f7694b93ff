#pragma once

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/resolve/session.h"

#include "machines/guests.h"
#include "machines/host_kernel.h"
#include "machines/threads.h"
#include "store/dso_catalog.h"

namespace kvmprof::resolve {

// The host and its guests as they are at the present record.
class Machines {
 public:
  Machines(perfdata::Reader& reader, const SessionSettings& settings, Diagnostics& diagnostics);

  void apply(const perfdata::Sideband& record);
  void apply(const perfdata::Extension& extension, uint64_t time);

  // See Guests::identify.
  Task identify(perfdata::Sample& sample, std::span<const perfdata::Record> upcoming,
                AddressSpaces& spaces);
  // Of the thread that the record is about, or else of the one that ran.
  Name comm_of(const perfdata::Sideband& record);

  const Threads& threads() const { return threads_; }
  const AddressSpace& host_kernel() const { return kernel_.space(); }
  const Guests& guests() const { return guests_; }
  const DsoCatalog& catalog() const { return catalog_; }
  const RecordedVm& vm_of(int32_t pid) { return guests_.vm_of(pid); }
  const ExitSites& exit_sites() const { return exit_sites_; }
  void note_unused_files() { finder_.note_unused_files(); }

  // See Session::renew.
  void renew(Stacks& stacks, const std::function<void(TableCompactor&)>& carry_over);

 private:
  void apply(const perfdata::MmapRecord& map);

  NamePool names_;
  ksyms::KernelFinder finder_;
  DsoCatalog catalog_;
  HostKernelSpace kernel_;
  Threads threads_;
  ExitSites exit_sites_;
  Guests guests_;
};

}  // namespace kvmprof::resolve
