#pragma once

#include <memory>
#include <optional>

#include "tasks/sent_maps_cache.h"

namespace kvmprof {

class TaskAtlas {
 public:
  // Throws Error when not even tasks can be read.
  TaskAtlas(std::shared_ptr<const LinuxKernel> linux_kernel, const KernelTypes& types,
            SpaceListener& listener, Notes& notes);

  // For after the vCPU was let go. `whole` asks for all code of the space, not only what was seen.
  SampledSpace account_for(const CodeSighting& sighting, bool whole, uint64_t time);

  const std::shared_ptr<const LinuxKernel> kernel;
  const TaskLayout tasks;
  const PerCpuLayout per_cpu;
  const std::optional<ProgramLayout> programs;
  SpaceLedger ledger;

 private:
  void survey(const CodeSighting& sighting, uint64_t address, CodeNamer& namer,
              SpaceLedger::Findings& findings);
};

}  // namespace kvmprof
