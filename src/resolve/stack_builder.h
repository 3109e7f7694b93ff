#pragma once

#include <array>
#include <span>
#include <vector>

#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/stacks.h"

#include "jit/host_jit.h"

namespace kvmprof::resolve {

// Turns a sample's addresses into interned frames and stacks.
class StackBuilder {
 public:
  StackBuilder(Stacks& stacks, HostJit& jit, size_t max_depth)
      : stacks_(stacks), jit_(jit), max_depth_(max_depth) {}

  FrameId own_frame(const perfdata::Sample& sample, const AddressSpaces& spaces) {
    return frame_at(sample.ip, sample.mode, sample, spaces);
  }
  FrameId frame_at(uint64_t address, perfdata::CpuMode mode, const perfdata::Sample& sample,
                   const AddressSpaces& spaces) {
    uint64_t holds_until = UINT64_MAX;
    return frame({address, mode, FrameRole::Executing}, sample, spaces, holds_until);
  }
  // `unwound`, unless it is empty, takes the place of the user part of the sample's chain.
  StackId stack(const perfdata::Sample& sample, std::span<const uint64_t> unwound,
                const AddressSpaces& spaces, FrameRole unwound_role = FrameRole::Unwound);
  const Stacks& stacks() const { return stacks_; }

 private:
  struct Entry {
    uint64_t address;
    perfdata::CpuMode mode;
    FrameRole role;

    bool operator==(const Entry&) const = default;
  };

  // A thread's next stack mostly starts as its last one did, and that part needs no look-ups.
  struct LastStack {
    AddressSpaces spaces;
    std::vector<std::pair<Entry, StackId>> levels;  // outermost first
    // The names of generated code are one process's, and hold for a time.
    int32_t pid = 0;
    uint64_t jit_revision = 0;
    uint64_t holds_until = UINT64_MAX;
  };

  void read_callchain(const perfdata::Sample& sample);
  // Lowers `holds_until` to the time from which the entry may be another frame.
  FrameId frame(const Entry& entry, const perfdata::Sample& sample, const AddressSpaces& spaces,
                uint64_t& holds_until);

  Stacks& stacks_;
  HostJit& jit_;
  size_t max_depth_;
  std::vector<Entry> entries_;  // innermost first
  std::array<LastStack, 256> last_stacks_;
};

}  // namespace kvmprof::resolve
