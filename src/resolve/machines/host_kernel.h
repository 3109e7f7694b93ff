#pragma once

#include <vector>

#include "kvmprof/base/lazy.h"
#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/resolve/machines/address_space.h"

#include "store/dso_catalog.h"

namespace kvmprof::resolve {

// Adds what a map of a kernel, host or guest, or of its module says. Other maps say nothing.
void learn_from_map(const perfdata::MmapRecord& map, ksyms::KernelFacts& facts);

// The host's kernel, its modules and its BPF programs.
class HostKernelSpace {
 public:
  HostKernelSpace(const perfdata::Metadata& metadata, DsoCatalog& catalog,
                  ksyms::KernelFinder& finder);

  void apply(const perfdata::MmapRecord& map);
  void apply(const perfdata::KsymbolRecord& symbol);

  // Returns what any thread may call to read its symbols ahead of their use.
  std::function<void()> expect_samples() {
    return finder_.expect_host(catalog_.with_build_ids(facts_, MachineId::Host));
  }

  const AddressSpace& space() const { return space_; }
  const ksyms::KernelFacts& facts() const { return facts_; }
  void keep_dsos_in(SymbolStore& store) const;

 private:
  void map_image(const perfdata::MmapRecord& map);
  void map_module(const perfdata::MmapRecord& map);

  DsoCatalog& catalog_;
  ksyms::KernelFinder& finder_;
  ksyms::KernelFacts facts_;
  Lazy<ksyms::PlacedKernel> placed_;
  bool has_image_ = false;
  std::vector<Mapping> modules_;
  AddressSpace space_;
};

}  // namespace kvmprof::resolve
