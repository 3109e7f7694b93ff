// How the recorder starts a probe: it runs its own program again as `vcpu-probe COMMAND MEMFD
// SOCKET`, with the numbers of two open descriptors. The memfd holds ProbeSharedMemory and then the
// encoded ProbeSettings. The socket carries messages to the recorder. A byte in the other direction
// rouses the probe, which then looks at the shared memory, and closing the socket ends the probe.
#pragma once

#include <linux/perf_event.h>

#include <chrono>
#include <optional>
#include <string>

#include "kvmprof/base/bytes.h"
#include "kvmprof/guest/stacks/guest_unwind.h"
#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::probe {

// `pkill kvmprof` must miss the probe, which is then left to restore the VMM.
inline constexpr const char* kProcessName = "vcpu-probe";
inline constexpr const char* kProbeCommand = "__probe";
// For the successor, which undoes what a killed probe left in the VMM. Its SOCKET is -1.
inline constexpr const char* kRestoreCommand = "__restore";
// The time that a probe or a successor allows itself for restoring the VMM.
inline constexpr std::chrono::seconds kTimeToRestore{5};

// An event of which a probe makes the samples.
struct ProbeSampling {
  perfdata::Attr attr;  // as in the file, with a clock id
  uint64_t id = 0;      // for its samples to bear
  size_t max_frames = 127;

  // Without stacks, samples get only their tasks.
  bool takes_stacks() const { return attr.samples(PERF_SAMPLE_CALLCHAIN); }
  std::string_view purpose() const { return takes_stacks() ? "guest stacks" : "guest tasks"; }
};

struct ProbeSettings {
  int vmm = 0;
  std::string label;  // what notes call the VM
  clockid_t clock = CLOCK_MONOTONIC;
  guest::GuestUnwind unwind = guest::GuestUnwind::Auto;
  bool just_started = false;  // so that it is no news when no kernel runs yet
  bool copies_files = true;
  bool explains_exits = false;  // by the guest's devices, and by its task at every hold
  int table_pool = -1;          // the descriptor of a TablePool, which the probe inherits
  // Takes the place of the recorder's first event on each vCPU's thread: a clock or cycles. Without
  // it no vCPU is traced.
  std::optional<ProbeSampling> sampling;
  std::optional<ProbeSampling> waits;  // for the tasks that are off their CPUs
  bool keeps_idle_kernel_threads = false;
  // The probe's first report follows one sample of each task, and each vCPU gives one stack.
  bool is_snapshot = false;

  bool takes_stacks() const { return sampling && sampling->takes_stacks(); }
  bool walks_stacks() const { return takes_stacks() || waits; }
};

ByteBuffer encode_probe_settings(const ProbeSettings& settings);
std::optional<ProbeSettings> decode_probe_settings(Bytes bytes);

}  // namespace kvmprof::probe
