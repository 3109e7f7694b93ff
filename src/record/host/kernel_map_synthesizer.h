#pragma once

#include <string>

#include <fmt/core.h>

#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/perfdata/format/perf_names.h"

#include "collect/record_sink.h"

namespace kvmprof::record {

// Writes where one kernel's parts lie and which builds they are, under the names that perf uses.
class KernelMaps {
 public:
  // `machine` is kHostMachine, kDefaultGuest or a VMM's pid.
  KernelMaps(RecordSink& sink, int32_t machine, bool build_ids_in_maps, uint64_t time = 0)
      : sink_(sink), machine_(machine), build_ids_in_maps_(build_ids_in_maps), time_(time) {}

  // Returns the kernel's entry for the build-id table.
  perfdata::BuildIdEntry write_kernel(const ksyms::KernelFacts& kernel) const {
    std::string name = is_host() ? perfdata::kHostKernelName : perfdata::kGuestKernelName;
    if (!is_host() && machine_ != perfdata::kDefaultGuest)
      name = perfdata::bound_kernel_name(machine_);
    perfdata::BuildIdEntry entry = write_identity(name, kernel.build_id);
    // The name ends in a symbol whose address is the offset. By the two, a reader shifts the
    // symbols of another boot.
    write_map(entry.path + kernel.reference_symbol, kernel.text, kernel.reference_address,
              kernel.build_id);
    return entry;
  }

  // Without a path, the module is called "[name]".
  perfdata::BuildIdEntry write_module(const ksyms::KernelModule& module,
                                      std::string path = {}) const {
    if (path.empty()) path = fmt::format("[{}]", module.name);
    perfdata::BuildIdEntry entry = write_identity(std::move(path), module.build_id);
    write_map(entry.path, module.range, 0, module.build_id);
    return entry;
  }

 private:
  perfdata::BuildIdEntry write_identity(std::string path, const BuildId& build_id) const {
    if (!build_id.empty()) {
      sink_.write_extension(
          perfdata::FileIdentity{.machine = machine_, .path = path, .build_id = build_id}, time_);
    }
    return {.machine = machine_, .mode = mode(), .build_id = build_id, .path = std::move(path)};
  }

  void write_map(std::string_view name, AddressRange range, uint64_t offset,
                 const BuildId& build_id) const {
    if (range.start == 0 || range.empty()) return;  // the kernel hid its addresses
    const perfdata::MmapRecord map{.mode = mode(),
                                   .pid = machine_,
                                   .start = range.start,
                                   .size = range.size(),
                                   .file_offset = offset,
                                   .is_mmap2 = build_ids_in_maps_,
                                   .build_id = build_ids_in_maps_ ? build_id : BuildId(),
                                   .path = name};
    sink_.write(map, time_);
  }

  bool is_host() const { return machine_ == perfdata::kHostMachine; }
  perfdata::CpuMode mode() const {
    return is_host() ? perfdata::CpuMode::Kernel : perfdata::CpuMode::GuestKernel;
  }

  RecordSink& sink_;
  int32_t machine_;
  bool build_ids_in_maps_;
  uint64_t time_;
};

}  // namespace kvmprof::record
