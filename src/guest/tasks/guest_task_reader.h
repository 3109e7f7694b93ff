#pragma once

#include <memory>
#include <optional>

#include "files/code_copier.h"
#include "tasks/sent_maps_cache.h"
#include "tasks/task_cgroups.h"
#include "x86/linux/kernel_variables.h"

namespace kvmprof::guest {

class GuestTaskReader {
 public:
  // Throws Error when not even tasks can be read.
  GuestTaskReader(std::shared_ptr<const LinuxKernel> linux_kernel, const KernelTypes& types,
                  MmListener& listener, CopyListener* copies, Diagnostics& diagnostics);

  // For after the vCPU was let go. `whole` asks for all code of the mm, not only what was seen.
  SampledMm account_for(const SampledVmas& seen, bool whole, uint64_t time);

  const std::shared_ptr<const LinuxKernel> kernel;
  const TaskLayout tasks;
  const CgroupLayout cgroups;
  const PerCpuLayout per_cpu;
  const std::optional<ProgramLayout> programs;
  SentMapsCache sent_maps;
  std::optional<CodeCopier> copier;

 private:
  void survey(const SampledVmas& seen, uint64_t address, VmaNamer& namer,
              SentMapsCache::Findings& findings);
};

}  // namespace kvmprof::guest
