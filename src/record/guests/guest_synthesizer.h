#pragma once

#include <chrono>
#include <set>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/kvm/discover/vm.h"

#include "files/build_id_cache_writer.h"
#include "record_sink.h"

namespace kvmprof::record {

// Writes which VMs are being recorded, and the symbols of their kernels: those that the user gave,
// and those that a probe found. It learns of VMs from /proc alone.
class GuestSynthesizer {
 public:
  GuestSynthesizer(RecordSink& sink, std::vector<ksyms::GuestKernel> kernels,
                   bool build_ids_in_maps);

  // Writes the kernels that need no running VM: those for all guests, and those for a pid.
  void describe_kernels();
  void describe(const kvm::Vm& vm);
  void describe_code(const perfdata::GuestCode& code, uint64_t time);

  // Each comes before the record is written.
  void observe(const perfdata::Sideband& sideband);
  void observe_guest_sample(const perfdata::Sample& sample);

  bool has_run_a_vcpu(int32_t tid) const { return vcpu_threads_.contains(tid); }
  // Those of the described VMs that sleep in KVM right now.
  std::vector<perfdata::Heartbeat::Vcpu> halted_vcpus() const;

  const std::vector<perfdata::BuildIdEntry>& build_ids() const { return build_ids_; }
  void save_files(BuildIdCacheWriter& cache) const;
  void note_unused_kernels(Diagnostics& diagnostics) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct KnownVm {
    perfdata::VmDescription written;
    Clock::time_point next_look;
    Clock::duration pause = std::chrono::milliseconds(100);
  };
  struct FoundKernel {
    ksyms::GuestSymbolText symbols;
    std::set<std::string> modules;
    bool runs = true;
  };
  struct GivenKernel : ksyms::GuestKernel {
    std::vector<int32_t> machines;  // for which it was written
  };

  void write_kernel(GivenKernel& kernel, int32_t machine);
  void write_for_perf(const perfdata::GuestCode& code, uint64_t time);

  RecordSink& sink_;
  bool build_ids_in_maps_;
  std::vector<GivenKernel> kernels_;
  absl::flat_hash_map<int32_t, KnownVm> vms_;
  absl::flat_hash_set<int32_t> vcpu_threads_;
  std::vector<perfdata::BuildIdEntry> build_ids_;
  // Of each machine, the one kernel from its memory that perf is told of.
  absl::flat_hash_map<int32_t, FoundKernel> found_kernels_;
};

}  // namespace kvmprof::record
