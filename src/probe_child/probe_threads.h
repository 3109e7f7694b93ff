// What a probe's tracers and its watcher run. probe_main.cpp starts and supervises them.
#pragma once

#include "probe_state.h"
#include "vcpu_capture.h"

namespace kvmprof::probe::child {

// Sends all samples of one vCPU to the recorder, until the capture or the probe ends. Has the vCPU
// held for a guest's stack and task where that is wanted and affordable, and counts the samples
// that go without, by cause. Passes on the capture's errors.
void sample_vcpu(ProbeState& probe, VcpuCapture& capture, TraceInterval& interval);

// The probe's watcher. Until the recording ends it follows the guest's kernel and modules, sends a
// WatchReport after each poll, and keeps the tracers' plans up to date.
void watch_guest(ProbeState& probe);

}  // namespace kvmprof::probe::child
