#pragma once

#include <memory>
#include <optional>

#include "tasks/sent_maps_cache.h"

namespace kvmprof::guest {

class GuestTaskReader {
 public:
  // Throws Error when not even tasks can be read.
  GuestTaskReader(std::shared_ptr<const LinuxKernel> linux_kernel, const KernelTypes& types,
                  SpaceListener& listener, Diagnostics& diagnostics);

  // For after the vCPU was let go. `whole` asks for all code of the space, not only what was seen.
  SampledSpace account_for(const SampledVmas& sighting, bool whole, uint64_t time);

  const std::shared_ptr<const LinuxKernel> kernel;
  const TaskLayout tasks;
  const PerCpuLayout per_cpu;
  const std::optional<ProgramLayout> programs;
  SentMapsCache ledger;

 private:
  void survey(const SampledVmas& sighting, uint64_t address, VmaNamer& namer,
              SentMapsCache::Findings& findings);
};

}  // namespace kvmprof::guest
