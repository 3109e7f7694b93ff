#pragma once

#include <string>

#include "kvmprof/ksyms/parse/kernel_facts.h"

#include "collect/record_sink.h"

namespace kvmprof::record {

// Writes where one kernel's parts lie and which builds they are, under the names that perf uses.
class KernelMaps {
 public:
  // `machine` is kHostMachine, kDefaultGuest or a VMM's pid.
  KernelMaps(RecordSink& sink, int32_t machine, bool build_ids_in_maps, uint64_t time = 0)
      : sink_(sink), machine_(machine), build_ids_in_maps_(build_ids_in_maps), time_(time) {}

  // Returns the kernel's entry for the build-id table.
  perfdata::BuildIdEntry write_kernel(const ksyms::KernelFacts& kernel) const;
  // Without a path, the module is called "[name]".
  perfdata::BuildIdEntry write_module(const ksyms::KernelModule& module,
                                      std::string path = {}) const;

 private:
  perfdata::BuildIdEntry write_identity(std::string path, const BuildId& build_id) const;
  void write_map(std::string_view name, AddressRange range, uint64_t offset,
                 const BuildId& build_id) const;
  perfdata::CpuMode mode() const {
    return machine_ == perfdata::kHostMachine ? perfdata::CpuMode::Kernel
                                              : perfdata::CpuMode::GuestKernel;
  }

  RecordSink& sink_;
  int32_t machine_;
  bool build_ids_in_maps_;
  uint64_t time_;
};

}  // namespace kvmprof::record
