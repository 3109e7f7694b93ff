#pragma once

#include <vector>

#include "kvmprof/guest/x86/linux/stack_walker.h"
#include "kvmprof/probe/protocol/probe_settings.h"

#include "vcpu_capture.h"

namespace kvmprof::probe::child {

// Turns what was captured of one vCPU into records. Reads no guest memory, and counts nothing.
class GuestSampleEncoder {
 public:
  GuestSampleEncoder(const ProbeSampling& sampling, int vmm, int vcpu_tid)
      : sampling_(sampling), vmm_(vmm), vcpu_tid_(vcpu_tid) {}

  // What the user allows, and a record of 64 KiB has room for.
  size_t max_frames() const { return std::min<size_t>(sampling_.max_frames, 8000); }

  // One of the snapshot's samples, with the guest's `stack` in place of the host's, and preceded by
  // its task, so that both are sent or neither. The bytes last until the next call.
  Bytes encode(perfdata::Sample sample, const VcpuSnapshot& snapshot,
               const guest::GuestStack* stack = nullptr, uint64_t mm = 0);

 private:
  void replace_stack(const guest::GuestStack& stack, perfdata::Sample& sample);
  void append_frames(uint64_t marker, std::span<const uint64_t> frames, std::optional<uint64_t> ip);

  const ProbeSampling& sampling_;
  int vmm_;
  int vcpu_tid_;
  std::vector<uint64_t> chain_;
  ByteBuffer registers_;
  ByteBuffer records_;
};

}  // namespace kvmprof::probe::child
