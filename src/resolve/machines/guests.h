#pragma once

#include <map>
#include <vector>

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/read/record_source.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/sample_resolver.h"

#include "guest_kernels/recorded_symbols.h"
#include "machines/guest_code_levels.h"
#include "machines/guest_programs.h"
#include "machines/threads.h"
#include "store/dso_catalog.h"
#include "x86/guest_addresses.h"

namespace kvmprof::resolve {

// The guests of a recording: each life of a VM is a machine of its own.
class Guests {
 public:
  Guests(perfdata::RecordSource& source, DsoCatalog& catalog, ksyms::KernelFinder& finder,
         const ksyms::KernelFacts& host_kernel, Threads& host_threads, SymbolStore& store,
         const ExitSites& exit_sites, const ResolverSettings& settings);

  VmLives& lives() { return store_->vm_lives(); }

  void apply(const perfdata::MmapRecord& map);
  void apply(const perfdata::VmDescription& description, uint64_t time);
  void apply(const perfdata::GuestSymbolFiles& files);
  void apply(const perfdata::GuestSymbolTable& table, const perfdata::Record& record) {
    symbols_.apply(table, record);
  }
  void apply(const perfdata::GuestCode& code, const perfdata::Record& record);
  void apply(const perfdata::GuestCodeEnd& end);
  void apply(const perfdata::GuestStackMethod& stacks);
  void apply(const perfdata::GuestTask& task, uint64_t time);
  void apply(const perfdata::GuestLook& look);
  void apply(const perfdata::GuestMap& map);
  void apply(const perfdata::GuestMmEnd& end);
  void apply(const perfdata::GuestJitNames& names);
  void apply(const perfdata::GuestGeneratedCode& pages) {
    guest(pages.machine).programs.apply(pages);
  }
  // These two take effect at the next commit_copies(), during which no other thread may use a Dso.
  void apply(const perfdata::GuestFileExcerpt& excerpt) {
    staged_.emplace_back(&guest(excerpt.machine).programs, excerpt);
  }
  void apply(const perfdata::GuestFileCode& pages) {
    staged_.emplace_back(&guest(pages.machine).programs, pages);
  }
  void commit_copies();

  // Says who ran and what that task could see. Also corrects the sample's mode, and takes away user
  // registers that are not a guest program's. `upcoming` is the rest of the sample's batch.
  Task identify(perfdata::Sample& sample, std::span<const perfdata::Record> upcoming,
                AddressSpaces& spaces);

  // The roots that were given for a VM that has not turned up.
  ksyms::UnusedGuestFiles unused_roots() const;

  // Forgets the guests that ended an epoch ago.
  void move_to(SymbolStore& store);

 private:
  struct Vcpu {
    int32_t index = -1;
    Name placeholder = nullptr;  // the comm of a sample whose task is unknown
    Name vain_name = nullptr;    // of its thread, which does not tell the index
    // The task for this vCPU's next sample, provided that the sample has this time.
    std::optional<std::pair<perfdata::GuestTask, uint64_t>> announced;
    // The last sample's cgroup, which the next one mostly shares.
    std::string cgroup_path;
    Name cgroup = nullptr;
  };

  struct Guest {
    const RecordedVm& vm;
    GuestPrograms programs;
    ksyms::KernelFacts facts;
    std::map<int32_t, Vcpu> vcpus;  // by tid
    bool kernel_sought = false;
    AddressRange text;
    AddressSpace kernel;
  };

  Guest& guest(const RecordedVm& vm);
  Guest& guest(int32_t pid) { return guest(lives().present(pid)); }
  Vcpu& vcpu(Guest& guest, int32_t tid);
  Name name_cgroup(Vcpu& vcpu, const std::string& path);
  bool could_be_kernel(const Guest& guest, uint64_t address) const;
  void find_kernel(Guest& guest, uint64_t address, std::span<const perfdata::Record> upcoming);
  std::vector<uint64_t> upcoming_addresses(int32_t pid, std::span<const perfdata::Record> upcoming);
  // `query` says which code this is; a kernel goes by `kernel_name`.
  void map_code(Guest& guest, const std::string& kernel_name, AddressRange range,
                ksyms::KernelCodeQuery query, RecordedSymbols::Load load,
                bool may_borrow_table = false);
  void map_kernel(Guest& guest, const ksyms::PlacedKernel& kernel);
  void allow_for_strays(Guest& guest, std::span<const uint64_t> sampled);

  perfdata::RecordSource& source_;
  DsoCatalog& catalog_;
  ksyms::KernelFinder& finder_;
  const ksyms::KernelFacts& host_kernel_;
  Threads& host_threads_;
  SymbolStore* store_;
  const ResolverSettings& settings_;
  std::vector<ksyms::GuestPath> bound_roots_ = settings_.kernel_files.bound_roots();
  const ExitSites& exit_sites_;
  GuestCodeLevels code_levels_{source_};
  ksyms::KernelFacts default_guest_;
  std::map<RecordedVm::Rank, Guest> guests_;
  std::vector<
      std::pair<GuestPrograms*, std::variant<perfdata::GuestFileExcerpt, perfdata::GuestFileCode>>>
      staged_;
  size_t jit_lines_ = 0;  // in this epoch
  RecordedSymbols symbols_{source_.metadata().order};
  // What the last look ahead saw of other guests, by pid, so that each need not look again.
  std::map<int32_t, std::vector<uint64_t>> foreseen_;
};

}  // namespace kvmprof::resolve
