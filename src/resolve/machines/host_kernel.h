#pragma once

#include <vector>

#include "kvmprof/base/lazy.h"
#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/resolve/machines/address_space.h"

#include "store/dso_catalog.h"

namespace kvmprof {

// The host's kernel, its modules and its BPF programs.
class HostKernelSpace {
 public:
  HostKernelSpace(const Metadata& metadata, DsoCatalog& catalog, KernelFinder& finder);

  void apply(const MmapRecord& map);
  void apply(const KsymbolRecord& symbol);

  const AddressSpace& space() const { return space_; }
  void keep_dsos(TableCompactor& compactor) const;

 private:
  void map_image(const MmapRecord& map);
  void map_module(const MmapRecord& map);

  DsoCatalog& catalog_;
  KernelFinder& finder_;
  KernelFacts facts_;
  Lazy<PlacedKernel> placed_;
  bool has_image_ = false;
  std::vector<Mapping> modules_;
  AddressSpace space_;
};

}  // namespace kvmprof
