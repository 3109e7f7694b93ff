#pragma once

#include <chrono>
#include <set>

#include "kvmprof/kvm/discover/vm_helpers.h"

#include "collect/record_observer.h"
#include "files/build_id_cache_writer.h"
#include "guests/shared_symbol_tables.h"

namespace kvmprof::record {

// Writes which VMs are being recorded, and the symbols of their kernels: those that the user gave,
// and those that a probe found. All that it knows of VMs is from /proc.
//
// The start of a process ends what was known under its pid. A later VM with that pid is described
// anew, by records that a reader takes after that start and before the VM's first guest sample.
class GuestSynthesizer : public RecordObserver {
 public:
  GuestSynthesizer(RecordSink& sink, std::vector<ksyms::GuestKernel> kernels,
                   bool build_ids_in_maps);

  // For the event whose samples are of a guest, but not of a vCPU.
  void ignore_event(std::optional<size_t> event) { ignored_event_ = event; }

  // Writes the kernels that need no running VM: those for all guests, and those for a pid.
  void synthesize_kernels();
  void synthesize(const kvm::Vm& vm);
  // Looks for the kernel threads that work for VMs, and describes anew each VM that has others.
  void find_helpers();
  // For code that has passed through symbol_tables().
  void synthesize_code(const perfdata::GuestCode& code, uint64_t time);
  SharedSymbolTables& symbol_tables() { return symbol_tables_; }

  void on_process(const ProcessChange& change) override;
  bool on_sample(size_t event, const perfdata::Sample& sample) override;
  void on_moment(Moment moment) override;
  // For a sample that shows that its thread runs a vCPU.
  void observe_vcpu(const perfdata::Sample& sample);
  void forget_unused(RotationPreamble& preamble);

  // Whether a recorded thread started this process, which then has its parent's events.
  bool saw_start_of(int32_t pid) const { return start_times_.contains(pid); }
  bool has_run_a_vcpu(int32_t tid) const { return vmm_of_vcpu_.contains(tid); }
  std::vector<const perfdata::VmDescription*> described_vms() const;
  // Those of the described VMs that sleep in KVM right now.
  std::vector<perfdata::Heartbeat::Vcpu> halted_vcpus() const;

  std::vector<perfdata::BuildIdEntry> build_ids() const;
  void save_files(BuildIdCacheWriter& cache) const;
  void note_unused_kernels(Diagnostics& diagnostics) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct FoundKernel {
    struct Part {
      std::shared_ptr<const std::string> table;
      uint64_t start = 0;
    };

    BuildId build_id;
    std::map<std::string, Part> parts;  // by module, so the kernel comes first
    bool runs = true;
  };
  struct GivenKernel : ksyms::GuestKernel {
    bool used = false;
  };
  // One life of a VM, or the default guest.
  struct KnownVm {
    uint64_t since = 0;  // when its process started, if that was seen
    perfdata::VmDescription written;
    std::set<const GivenKernel*> given;
    // perf's records have room for one kernel a machine: a given one, or else the first found.
    std::vector<perfdata::BuildIdEntry> build_ids;
    std::optional<FoundKernel> found;
    Clock::time_point next_poll;
    Clock::duration pause = std::chrono::milliseconds(100);
  };

  KnownVm& known_vm(int32_t machine);
  void forget(int32_t machine);
  void write_kernel(GivenKernel& kernel, int32_t machine);

  RecordSink& sink_;
  bool build_ids_in_maps_;
  std::optional<size_t> ignored_event_;
  SharedSymbolTables symbol_tables_{sink_};
  std::vector<GivenKernel> kernels_;
  std::map<int32_t, KnownVm> vms_;
  kvm::VmHelpers helpers_;
  // A kernel thread gets its name after its start, so it is looked at a whole flush later.
  std::vector<int32_t> new_kernel_threads_;
  std::vector<int32_t> named_kernel_threads_;
  bool lost_a_helper_ = false;
  absl::flat_hash_map<int32_t, int32_t> vmm_of_vcpu_;   // by tid
  absl::flat_hash_map<int32_t, uint64_t> start_times_;  // of living processes
};

}  // namespace kvmprof::record
