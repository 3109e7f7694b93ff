// What runs in a Linux guest at a sample: its task, and the files that the task's code is from.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

struct CurrentTask {
  int32_t pid = 0;  // of the process, in the guest's first pid namespace
  int32_t tid = 0;
  std::string comm;
  uint64_t turn = 0;  // one more than its count of context switches, or zero for unknown
};

// Some code of an mm.
struct NamedCode {
  AddressRange range;
  uint64_t file_offset = 0;
  std::string path;  // or "[vdso]" or "//anon"; empty when nothing is known of these addresses
  uint64_t file_size = 0;
  BuildId build_id;
  uint64_t file = 0;       // the number under which a CopyListener may hear of it, or zero
  std::string outer_path;  // in the guest's first mount namespace, if that differs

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

// Gets what names and unwinds the code of samples. The numbers are those of an MmListener.
class CopyListener {
 public:
  virtual ~CopyListener() = default;

  // An ELF file with the symbols and unwind tables that the guest's memory had of a file.
  virtual void add_excerpt(uint64_t file, Bytes image) = 0;
  virtual void add_file_code(uint64_t file, FileOffset offset, Bytes code) = 0;
  // These two are for the samples from `time` on. `lines` are those of a /tmp/perf-PID.map.
  virtual void add_jit_names(uint64_t mm, std::string_view lines, bool replaces, uint64_t time) = 0;
  virtual void add_generated_code(uint64_t mm, uint64_t address, Bytes code, uint64_t time) = 0;
};

struct SampledMm {
  uint64_t number = 0;            // zero for a kernel thread, or when its code is unknown
  bool lacks_first_page = false;  // of a file that the sample is in, so that has no build id yet
};

// How one kernel keeps its tasks, and what the listener was told of their code. All vCPUs share it.
class GuestTaskReader;

// Null when tasks cannot be read. Counts each step that is out of reach, and why. With `copies`,
// samples leave wishes for their files and code.
std::shared_ptr<GuestTaskReader> open_task_reader(std::shared_ptr<const LinuxKernel> kernel,
                                                  MmListener& listener, Diagnostics& diagnostics,
                                                  CopyListener* copies = nullptr);

// How long a wish may wait. A whole recording waits with it, that of other VMs too. For a snapshot
// all wishes come at once, and only its user waits.
inline constexpr uint64_t kRecordingsPatienceNs = 4'000'000'000;
inline constexpr uint64_t kSnapshotsPatienceNs = 30'000'000'000;

// Meets those wishes, as far as the bounds allow. For one thread, which must not be a tracer. Gives
// the time of the oldest sample that still waits.
std::optional<uint64_t> copy_sampled_code(GuestTaskReader& reader, uint64_t now,
                                          uint64_t patience = kRecordingsPatienceNs);

}  // namespace kvmprof::guest
