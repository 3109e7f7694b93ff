#include "host/kernel_map_synthesizer.h"

#include <fmt/core.h>

#include "kvmprof/perfdata/format/perf_names.h"

namespace kvmprof::record {
namespace {

std::string kernel_name(int32_t machine) {
  if (machine == perfdata::kHostMachine) return perfdata::kHostKernelName;
  if (machine == perfdata::kDefaultGuest) return perfdata::kGuestKernelName;
  return perfdata::bound_kernel_name(machine);
}

}  // namespace

perfdata::BuildIdEntry KernelMaps::write_kernel(const ksyms::KernelFacts& kernel) const {
  perfdata::BuildIdEntry entry = write_identity(kernel_name(machine_), kernel.build_id);
  // The name ends in a symbol whose address is the offset. That lets a reader shift the symbols of
  // another boot.
  write_map(entry.path + kernel.reference_symbol, kernel.text, kernel.reference_address,
            kernel.build_id);
  return entry;
}

perfdata::BuildIdEntry KernelMaps::write_module(const ksyms::KernelModule& module,
                                                std::string path) const {
  if (path.empty()) path = fmt::format("[{}]", module.name);
  perfdata::BuildIdEntry entry = write_identity(std::move(path), module.build_id);
  write_map(entry.path, module.range, 0, module.build_id);
  return entry;
}

perfdata::BuildIdEntry KernelMaps::write_identity(std::string path, const BuildId& build_id) const {
  if (!build_id.empty()) {
    sink_.write_extension(perfdata::FileIdentity{
        .machine = machine_, .path = path, .inode = {}, .build_id = build_id}, time_);
  }
  return {.machine = machine_, .mode = mode(), .build_id = build_id, .path = std::move(path)};
}

void KernelMaps::write_map(std::string_view name, AddressRange range, uint64_t offset,
                           const BuildId& build_id) const {
  if (range.start == 0 || range.empty()) return;  // the kernel hid its addresses
  perfdata::MmapRecord map;
  map.mode = mode();
  map.pid = machine_;
  map.start = range.start;
  map.size = range.size();
  map.file_offset = offset;
  map.is_mmap2 = build_ids_in_maps_;
  if (build_ids_in_maps_) map.build_id = build_id;
  map.path = name;
  sink_.write(map, time_);
}

}  // namespace kvmprof::record
