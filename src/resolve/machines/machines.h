#pragma once

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/read/record_source.h"
#include "kvmprof/resolve/sample_resolver.h"

#include "jit/host_jit.h"
#include "machines/guests.h"
#include "machines/host_cgroups.h"
#include "machines/host_kernel.h"
#include "machines/owners.h"
#include "machines/threads.h"
#include "store/dso_catalog.h"

namespace kvmprof::resolve {

// The host and its guests as they are at the present record.
class Machines {
 public:
  Machines(perfdata::RecordSource& source, SymbolStore& store, const ResolverSettings& settings,
           Diagnostics& diagnostics);

  void apply(const perfdata::Sideband& record);
  void apply(const perfdata::Extension& extension, const perfdata::Record& record);

  // See Guests::identify.
  void identify(perfdata::Sample& sample, std::span<const perfdata::Record> upcoming, Task& task,
                AddressSpaces& spaces);
  // Of the thread that the record is about, or else of the one that ran.
  Name comm_of(const perfdata::Sideband& record);
  Name comm_of(const perfdata::SampleId& id) { return threads_.get(id.pid, id.tid).comm; }

  const AddressSpace& host_kernel() const { return kernel_.space(); }
  std::function<void()> expect_kernel_samples() { return kernel_.expect_samples(); }
  const Threads& threads() const { return threads_; }
  HostJit& host_jit() { return jit_; }
  const Guests& guests() const { return guests_; }
  void commit_copies() { guests_.commit_copies(); }
  DsoCatalog& catalog() { return catalog_; }
  const ExitSites& exit_sites() const { return exit_sites_; }
  const ksyms::KernelFinder& finder() const { return finder_; }

  // Gives the store of a new epoch what is still mapped or running.
  void move_to(SymbolStore& store);

 private:
  void apply(const perfdata::MmapRecord& map);

  ksyms::KernelFinder finder_;
  DsoCatalog catalog_;
  HostJit jit_;
  HostKernelSpace kernel_;
  Threads threads_;
  HostCgroups cgroups_;
  ExitSites exit_sites_;
  Guests guests_;
  Owners owners_;
  Task blank_task_;  // a copy of it is cheaper than what GCC makes of `Task()`
};

}  // namespace kvmprof::resolve
