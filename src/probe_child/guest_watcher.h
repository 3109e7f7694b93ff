#pragma once

#include "probe_state.h"

namespace kvmprof::probe::child {

// The probe's watcher. Until the recording ends it follows the guest's kernel and modules, sends a
// WatchReport after each poll, and keeps the tracers' plans up to date.
void watch_guest(ProbeState& probe);

}  // namespace kvmprof::probe::child
