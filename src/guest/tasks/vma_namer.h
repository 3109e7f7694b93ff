#pragma once

#include "kvmprof/guest/tasks/tasks.h"

#include "memory/recent_pages.h"
#include "tasks/executable_vmas.h"

namespace kvmprof::guest {

struct NamedVma {
  ExecutableVma vma;
  NamedCode named;
  bool is_complete = true;  // or a later try may learn more
};

// Finds out what a process's code is, while the guest runs on. A namer serves one sample, and
// makes a bounded number of reads.
class VmaNamer {
 public:
  VmaNamer(const LinuxKernel& kernel, const ProgramLayout& layout, const GuestMm& mm);

  // Leaves out what was read of a VMA that changed meanwhile.
  NamedVma name(const ExecutableVma& vma);
  // The next code from `address` on, which it advances: to UINT64_MAX at the end of the mm. Also
  // gives nothing when few reads are left.
  std::optional<ExecutableVma> next_code(uint64_t& address);

 private:
  std::optional<BuildId> build_id_in_page_cache(const OpenFile& file);
  std::optional<BuildId> build_id_in_process(const ExecutableVma& vma);
  std::optional<uint64_t> start_of_image(const ExecutableVma& vma);
  std::optional<BuildId> build_id_at(GuestPhysical page) const;
  bool is_same_mm();

  const ProgramLayout& layout_;
  const GuestMm& mm_;
  RecentPages memory_;
  StructReader reader_;
  VmaReader vmas_;
};

}  // namespace kvmprof::guest
