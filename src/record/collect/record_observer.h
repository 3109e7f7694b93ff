#pragma once

#include "kvmprof/perfdata/format/sideband.h"

namespace kvmprof::record {

// What a FORK, COMM or EXIT record means for a whole process.
struct ProcessChange {
  enum class Kind : uint8_t { Start, Exec, MainThreadExit };

  Kind kind = Kind::Start;
  int32_t pid = 0;
  int32_t parent = 0;  // for Start
  uint64_t time = 0;
};

enum class Moment : uint8_t {
  SamplingBegan,  // not told when a command's exec switches the events on
  Flush,          // a few times a second
  SamplingEnds,
};

// Sees each record before it is written, and may write records of its own ahead of it.
class RecordObserver {
 public:
  virtual ~RecordObserver() = default;

  virtual void on_map(const perfdata::MmapRecord& /*map*/, uint64_t /*time*/) {}
  virtual void on_task(const perfdata::TaskRecord& /*task*/) {}
  virtual void on_process(const ProcessChange& /*change*/) {}
  virtual void on_cgroup(const perfdata::CgroupRecord& /*cgroup*/) {}
  // False leaves the sample out, and later observers do not see it.
  virtual bool on_sample(size_t event, const perfdata::Sample& sample) = 0;
  // Records of this CPU may be missing between the two times.
  virtual void on_overflow(int /*cpu*/, uint64_t /*since*/, uint64_t /*until*/) {}
  // Every record that a source held when this pass began has been seen.
  virtual void on_collected() {}
  virtual void on_moment(Moment /*moment*/) {}
};

}  // namespace kvmprof::record
