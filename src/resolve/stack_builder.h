#pragma once

#include <array>
#include <span>
#include <vector>

#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/stacks.h"

namespace kvmprof::resolve {

// Turns a sample's addresses into interned frames and stacks.
class StackBuilder {
 public:
  StackBuilder(Stacks& stacks, size_t max_depth) : stacks_(stacks), max_depth_(max_depth) {}

  FrameId own_frame(const perfdata::Sample& sample, const AddressSpaces& spaces) {
    return frame({sample.ip, sample.mode, FrameRole::Executing}, spaces);
  }
  // `unwound`, unless it is empty, takes the place of the user part of the sample's chain.
  StackId stack(const perfdata::Sample& sample, std::span<const uint64_t> unwound,
                const AddressSpaces& spaces);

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
  };

  void read_callchain(const perfdata::Sample& sample);
  FrameId frame(const Entry& entry, const AddressSpaces& spaces);

  Stacks& stacks_;
  size_t max_depth_;
  std::vector<Entry> entries_;  // innermost first
  std::array<LastStack, 256> last_stacks_;
};

}  // namespace kvmprof::resolve
