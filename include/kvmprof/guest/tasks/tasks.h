// What runs in a Linux guest at a sample: its task, and the files that the task's code is from.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

struct CurrentTask {
  int32_t pid = 0;  // of the process, in the guest's first pid namespace
  int32_t tid = 0;
  std::string comm;
};

// Some code of an mm.
struct NamedCode {
  AddressRange range;
  uint64_t file_offset = 0;
  std::string path;  // or "[vdso]" or "//anon"; empty when nothing is known of these addresses
  uint64_t file_size = 0;
  BuildId build_id;

  bool operator==(const NamedCode&) const = default;
};

// Hears of the mms in which samples fall. Any vCPU's thread may call, and must not wait.
class MmListener {
 public:
  virtual ~MmListener() = default;

  // Gives a number above zero that it never gave before.
  virtual uint64_t begin_mm() = 0;
  // From `time` on, `code` replaces what the mm had at these addresses.
  virtual void add_code(uint64_t mm, const NamedCode& code, uint64_t time) = 0;
  virtual void end_mm(uint64_t mm) = 0;
};

struct SampledMm {
  uint64_t number = 0;            // zero for a kernel thread, or when its code is unknown
  bool lacks_first_page = false;  // of a file that the sample is in, so that has no build id yet
};

// How one kernel keeps its tasks, and what the listener was told of their code. All vCPUs share it.
class GuestTaskReader;

// Null when tasks cannot be read. Counts each step that is out of reach, and why.
std::shared_ptr<GuestTaskReader> open_task_reader(std::shared_ptr<const LinuxKernel> kernel,
                                                  MmListener& listener, Diagnostics& diagnostics);

}  // namespace kvmprof::guest
