#pragma once

#include <cstdint>

#include <absl/container/flat_hash_set.h>

#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

// Where the samples that a command shows fell, to tell afterwards how many have no name.
class NameCoverage {
 public:
  void add(resolve::FrameId frame, const resolve::RecordedVm* vm, uint64_t samples = 1) {
    if (vm) vms_.insert(vm);
    samples_by_frame_.reach(index_of(frame)) += samples;
  }
  void prefetch(resolve::FrameId frame) const { samples_by_frame_.prefetch(index_of(frame)); }

  // Counts each cause that leaves more than a trace of the samples without a name.
  void note_unnamed(resolve::SymbolStore& store, Diagnostics& diagnostics) const;

 private:
  GrowingArray<uint64_t> samples_by_frame_;
  absl::flat_hash_set<const resolve::RecordedVm*> vms_;
};

}  // namespace kvmprof::analysis
