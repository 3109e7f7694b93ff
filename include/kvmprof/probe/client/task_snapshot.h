// One sample of each task of a guest, in the records of a recording.
#pragma once

#include "kvmprof/kvm/discover/vm.h"
#include "kvmprof/probe/protocol/probe_settings.h"
#include "kvmprof/probe/protocol/watch_report.h"

namespace kvmprof::probe {

// The one event of all snapshots. Its samples have copies of user stacks.
ProbeSampling snapshot_event();
ProbeSettings snapshot_settings(int vmm, guest::GuestUnwind unwind);
// Appends the records for what a watcher would report: a guest's code, and how it is unwound.
void encode_snapshot_code(int vmm, WatchReport report, ByteBuffer& records);

enum class RunningTasks : uint8_t { Hold, Leave };

// Starts a probe, and ends it again. A task on a CPU has a sample without frames, and a later one
// with them if its vCPU could be held. No vCPU is traced if none runs. Throws Error.
ByteBuffer take_task_snapshot(const kvm::Vm& vm, guest::GuestUnwind unwind, RunningTasks running,
                              Diagnostics& diagnostics);

}  // namespace kvmprof::probe
