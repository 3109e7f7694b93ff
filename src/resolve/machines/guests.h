#pragma once

#include <map>
#include <vector>

#include "kvmprof/ksyms/find/guest_roots.h"
#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/session.h"

#include "machines/guest_processes.h"
#include "machines/threads.h"
#include "store/dso_catalog.h"
#include "x86/exit_sites.h"

namespace kvmprof {

// The guests of a recording: each is a machine of its own, known by the pid of its VMM.
class Guests {
 public:
  Guests(Reader& reader, DsoCatalog& catalog, KernelFinder& finder, Threads& host_threads,
         NamePool& names, const ExitSites& exit_sites, const SessionSettings& settings);

  void apply(const MmapRecord& map);
  void apply(const TaskRecord& task);
  void apply(const VmDescription& description);
  void apply(const GuestSymbolFiles& files);
  void apply(const GuestCode& code);
  void apply(const GuestCodeEnd& end);
  void apply(const GuestStackMethod& stacks);
  void apply(const GuestTask& task, uint64_t time);
  void apply(const GuestMap& map);
  void apply(const GuestSpaceEnd& end);

  // Says who ran and what it could see. It corrects the sample's mode, and takes away user
  // registers that are not those of a guest's program. `upcoming` is the rest of the sample's
  // batch.
  Task identify(Sample& sample, std::span<const Record> upcoming, AddressSpaces& spaces);

  // It counts as sampled from now on.
  const RecordedVm& vm_of(int32_t pid);
  std::vector<const RecordedVm*> sampled_vms() const;
  // Fails, or tells `files.on_unused`, when a root was given for a VM that has not turned up.
  void check_roots(const KernelFiles& files) const;

  // Forgets the guests that have ended, unless `compactor` keeps them.
  void renew(TableCompactor& compactor);

 private:
  struct Vcpu {
    int32_t index = -1;
    Name comm = nullptr;
  };

  struct Guest {
    RecordedVm vm;
    KernelFacts facts;
    std::map<int32_t, Vcpu> vcpus;  // by tid
    bool sampled = false;
    bool ended = false;
    bool kernel_sought = false;
    AddressRange text;
    AddressSpace kernel;
    GuestProcesses processes;
  };

  Guest& guest(int32_t pid);
  const Vcpu& vcpu(Guest& guest, int32_t tid);
  bool could_be_kernel(const Guest& guest, uint64_t address) const;
  void find_kernel(Guest& guest, uint64_t address, std::span<const Record> upcoming);
  std::vector<uint64_t> upcoming_addresses(int32_t pid, std::span<const Record> upcoming);
  Dso::CodeSearch code_search(const Guest& guest, KernelCodeQuery query);
  void map_kernel(Guest& guest, const PlacedKernel& kernel);

  Reader& reader_;
  DsoCatalog& catalog_;
  KernelFinder& finder_;
  Threads& host_threads_;
  NamePool& names_;
  GuestRoots roots_;
  const ExitSites& exit_sites_;
  bool guest_code_;
  KernelFacts default_guest_;
  std::map<int32_t, Guest> guests_;
  // What the last look ahead saw of other guests, by pid, so that each need not look again.
  std::map<int32_t, std::vector<uint64_t>> foreseen_;
};

}  // namespace kvmprof
