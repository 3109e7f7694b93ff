#pragma once

#include "probe_state.h"
#include "vcpu_capture.h"

namespace kvmprof::probe::child {

// Sends all samples of one vCPU to the recorder, until the capture or the probe ends. Has the vCPU
// held for a guest's stack and task where that is wanted and affordable, and counts the samples
// that go without, by cause. Passes on the capture's errors.
void sample_vcpu(ProbeState& probe, VcpuCapture& capture, TraceInterval& interval);

}  // namespace kvmprof::probe::child
