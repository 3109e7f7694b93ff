#pragma once

#include <array>
#include <optional>

#include "kvmprof/events/open/event_plan.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

namespace kvmprof::record {

struct HostThread {
  std::string_view name() const { return comm.data(); }

  int32_t pid = -1;  // unknown for one that is arriving on a CPU, or has ended
  int32_t tid = -1;
  std::array<char, 16> comm{};
};

// Something that changes which threads wait for a CPU, or who has that CPU.
struct SchedulerStep {
  enum class Kind : uint8_t { Switch, Wakeup, Migration, Loss };
  enum class Leaves : uint8_t { Runnable, Asleep, Traced };

  uint64_t time = 0;
  int32_t cpu = 0;  // for a wakeup or a migration, the one that the thread is queued on now
  Kind kind = Kind::Loss;
  Leaves leaves = Leaves::Asleep;
  HostThread thread;  // at a switch, the one that leaves
  HostThread next;
};

// Decodes the scheduler's tracepoints.
class SchedulerEvents {
 public:
  // Nothing unless the plan has them all.
  static std::optional<SchedulerEvents> of(const events::EventPlan& plan,
                                           const perfdata::Metadata& metadata);

  std::optional<SchedulerStep> decode(size_t event, const perfdata::Sample& sample) const;

 private:
  using Field = perfdata::TracepointField;

  // A wakeup or a migration.
  struct Move {
    size_t event = 0;
    Field tid, cpu;
  };

  size_t switches_ = 0;
  Field previous_tid_, previous_state_, next_tid_;
  perfdata::TracepointText previous_comm_, next_comm_;
  Move wakeups_, migrations_;
};

}  // namespace kvmprof::record
