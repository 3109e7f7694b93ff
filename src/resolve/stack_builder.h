#pragma once

#include <array>
#include <optional>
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
  // Where a sample's own address lies.
  struct Place {
    const Mapping* mapping = nullptr;
    uint64_t likely_hash = 0;  // of its frame
  };

  StackBuilder(Stacks& stacks, HostJit& jit, size_t max_depth)
      : stacks_(stacks), jit_(jit), max_depth_(max_depth) {}

  FrameId frame_at(uint64_t address, perfdata::CpuMode mode, const perfdata::Sample& sample,
                   const AddressSpaces& spaces) {
    return frame_in(mapping_at(address, mode, spaces), address, mode, sample);
  }

  // frame_at() in steps, for the own frames of several samples: see Interner::prefetch().
  Place locate(const perfdata::Sample& sample, const AddressSpaces& spaces) const;
  std::optional<FrameId> guess_frame(Place place) const {
    return stacks_.frames.guess(place.likely_hash);
  }
  FrameId frame_in(const Mapping* mapping, uint64_t address, perfdata::CpuMode mode,
                   const perfdata::Sample& sample) {
    uint64_t holds_until = UINT64_MAX;
    return frame({address, mode, FrameRole::Executing}, mapping, sample, holds_until);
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
    uint64_t view = 0;  // a new number whenever an address may have become another frame
  };

  // Return addresses are few and recur, so a small cache spares them all searches.
  struct KnownCaller {
    uint64_t address = 0;
    uint64_t view = 0;
    perfdata::CpuMode mode = perfdata::CpuMode::Unknown;
    FrameRole role = FrameRole::Executing;
    FrameId frame{};
  };
  static constexpr size_t kKnownCallers = 8192;

  static const Mapping* mapping_at(uint64_t address, perfdata::CpuMode mode,
                                   const AddressSpaces& spaces);
  LastStack& last_stack_of(const perfdata::Sample& sample, const AddressSpaces& spaces);
  FrameId caller(const Entry& entry, const perfdata::Sample& sample, LastStack& last);
  void read_callchain(const perfdata::Sample& sample);
  // Lowers `holds_until` to the time from which the entry may be another frame.
  FrameId frame(Entry entry, const Mapping* mapping, const perfdata::Sample& sample,
                uint64_t& holds_until);

  Stacks& stacks_;
  HostJit& jit_;
  size_t max_depth_;
  std::vector<Entry> entries_;  // innermost first
  std::array<LastStack, 256> last_stacks_;
  uint64_t views_ = 0;
  std::vector<KnownCaller> known_callers_;  // empty until there is a stack
};

}  // namespace kvmprof::resolve
