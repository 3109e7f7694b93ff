#pragma once

#include <vector>

#include "kvmprof/guest/x86/linux/stack_walker.h"
#include "kvmprof/perfdata/format/sample.h"

namespace kvmprof::probe::child {

// Puts a guest's stack into a sample, in place of the host's.
class StackFields {
 public:
  // A record has room for 64 KiB.
  static constexpr size_t kMostFrames = 8000;

  explicit StackFields(const perfdata::Attr& attr) : attr_(attr) {}

  // The sample then points into this and into the stack's copy.
  void fill(guest::GuestStack& stack, perfdata::Sample& sample);

 private:
  void append_frames(uint64_t marker, std::span<const uint64_t> frames);

  const perfdata::Attr& attr_;
  std::vector<uint64_t> chain_;
  ByteBuffer registers_;
};

}  // namespace kvmprof::probe::child
