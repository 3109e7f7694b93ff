#pragma once

#include <optional>
#include <vector>

#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

// Makes the samples of a clock and of the off-CPU events add up to each thread's elapsed time.
class WallClock {
 public:
  enum class Threads : uint8_t { ByCommand, ByCommandAndTid };

  static constexpr std::string_view kName = "wall-clock time";

  // Narrows `chosen`, by event, to the first clock and the off-CPU events. Fails without either.
  WallClock(resolve::SymbolStore& store, std::vector<bool>& chosen, Threads threads);

  size_t clock() const { return clock_; }
  bool is_wait(size_t event) const { return event != clock_; }

  // False for a vCPU's halt, where the guest's own waiting tasks account for that time. The notes
  // speak only of samples that are selected.
  bool counts(const resolve::ResolvedSample& sample, bool is_selected);
  // The command under which the sample's thread is shown.
  Name name_of_thread(const resolve::ResolvedSample& sample);
  void note_gaps() const;

 private:
  bool is_halt(const resolve::ResolvedSample& sample);

  resolve::SymbolStore& store_;
  Threads threads_;
  size_t clock_ = 0;
  bool has_guest_waits_ = false;
  absl::flat_hash_map<std::pair<Name, int32_t>, Name> thread_names_;
  uint64_t halted_ = 0;
  uint64_t in_guests_ = 0;
  uint64_t in_unknown_tasks_ = 0;
};

}  // namespace kvmprof::analysis
