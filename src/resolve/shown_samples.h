#pragma once

#include <array>
#include <optional>
#include <vector>

#include "kvmprof/resolve/sample_sink.h"

#include "store/dso_catalog.h"
#include "user_stacks.h"

namespace kvmprof::resolve {

// Follows which samples are in a sink's focus: counts how their stacks end, and lets the notes on
// their files and VMs pass.
class ShownSamples {
 public:
  explicit ShownSamples(DsoCatalog& catalog) : catalog_(catalog) {}

  // Before any record is taken in for a sink.
  void focus_on(std::optional<Focus> focus, const Stacks& stacks);
  void add(const ResolvedSample& sample, StackEnd end) {
    if (!focus_ || admit(sample)) ++ends_[static_cast<size_t>(end)];
  }
  // Ids start anew with an epoch.
  void forget_stacks() { walks_.clear(); }

  // `copy_size` is that of the largest copy of a stack that any event asks for.
  void note_stacks(uint32_t copy_size, Diagnostics& diagnostics) const;

 private:
  // Which files of a stack have had their gates opened.
  enum class Walk : uint8_t { None, ChosenFiles, AllFiles };

  bool admit(const ResolvedSample& sample);
  bool open_gate(FrameId frame, Walk walk);

  DsoCatalog& catalog_;
  std::optional<Focus> focus_;
  const Stacks* stacks_ = nullptr;
  std::vector<Walk> walks_;  // by stack
  std::array<uint64_t, kStackEnds> ends_{};
};

}  // namespace kvmprof::resolve
