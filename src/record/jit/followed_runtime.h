#pragma once

#include <functional>
#include <optional>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/symbols/jit/jit_dump.h"

#include "jit/clock_bridge.h"
#include "jit/growing_file.h"

namespace kvmprof::record {

// The JIT map and the dump of one run of one program. Each is held open from the moment that it is
// seen, since a runtime may delete it and a container takes it along.
class FollowedRuntime {
 public:
  using Outlet = std::function<void(const perfdata::JitNames&)>;

  // `subject` has no entries, and tells of the process.
  FollowedRuntime(perfdata::JitNames subject, Diagnostics& diagnostics)
      : subject_(std::move(subject)), diagnostics_(&diagnostics) {}

  int32_t parent() const { return subject_.parent; }
  // Call each of the two as soon as the process has mapped such a thing.
  void open_map(int32_t tid);
  void open_dump(const perfdata::MmapRecord& marker);
  // After an exec at this time of the wall clock. What the earlier program wrote is not the new
  // one's, and what may be either's goes to the new one.
  void hand_map_to(FollowedRuntime& successor, uint64_t exec);

  // Gives a bounded part of what is new, or with `is_final` the rest.
  void read(const std::optional<ClockBridge>& clock, bool is_final, const Outlet& outlet);

 private:
  using Entries = std::vector<perfdata::JitNames::Entry>;

  // Each says whether more is waiting.
  bool read_map(const std::optional<ClockBridge>& clock, bool is_final, Entries& entries);
  bool read_dump(const std::optional<ClockBridge>& clock, Entries& entries);
  void give(Entries entries, bool is_from_dump, const Outlet& outlet);
  void give_up(std::optional<GrowingFile>& file, const std::string& path);

  perfdata::JitNames subject_;
  Diagnostics* diagnostics_;
  bool is_announced_ = false;
  std::optional<symbols::RuntimeFiles> files_;

  std::optional<GrowingFile> map_;
  std::string map_path_;
  bool seeks_map_ = true;
  bool is_map_stale_ = false;
  uint64_t map_read_ = 0;     // on the recording's clock: when all its lines were last taken
  uint64_t map_written_ = 0;  // and when those had been written

  std::optional<GrowingFile> dump_;
  std::string dump_path_;
  symbols::JitDumpNames dump_names_;
};

}  // namespace kvmprof::record
