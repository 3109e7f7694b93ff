#pragma once

#include <vector>

#include "kvmprof/perfdata/format/branch_flags.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/stacks.h"

namespace kvmprof::resolve {

class StackBuilder;

struct MappedAddress {
  uint64_t address = 0;
  FrameId frame{};
  AddressRange mapping;  // empty outside all maps
};

struct ResolvedBranch {
  MappedAddress source;
  MappedAddress target;
  perfdata::BranchFlags flags;
};

// Names a sample's further addresses by the maps of its own machine, when a sink asks for them.
class Surroundings {
 public:
  Surroundings(const perfdata::Sample& sample, const perfdata::Attr& attr,
               const AddressSpaces& spaces, const AddressSpace& host_kernel, StackBuilder& builder)
      : sample_(sample),
        attr_(attr),
        spaces_(spaces),
        host_kernel_(host_kernel),
        builder_(builder) {}

  // At the sample's own privilege level.
  MappedAddress find(uint64_t address) const { return find(address, sample_.mode); }
  // The latest first. Those from before a VM entry or exit are another machine's, and in no map.
  std::vector<ResolvedBranch> branches() const;

 private:
  MappedAddress find(uint64_t address, perfdata::CpuMode mode) const;
  perfdata::CpuMode mode_of(uint64_t address) const;

  const perfdata::Sample& sample_;
  const perfdata::Attr& attr_;
  const AddressSpaces& spaces_;
  const AddressSpace& host_kernel_;
  StackBuilder& builder_;
};

}  // namespace kvmprof::resolve
