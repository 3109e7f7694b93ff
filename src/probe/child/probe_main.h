// What runs in the processes that the recorder forks.
#pragma once

#include "kvmprof/probe/client/probe.h"

#include "protocol/probe_shared_memory.h"

namespace kvmprof::probe {

// Ends the process when the recorder has shut the socket down or died, and the VMM is as it was.
[[noreturn]] void run_probe(const ProbeSettings& settings, ProbeSharedMemory& ledger, int socket);

// Undoes what a dead probe left behind.
void put_vmm_back(int vmm, ProbeSharedMemory& ledger);

constexpr std::chrono::seconds kTimeToPutBack{5};

}  // namespace kvmprof::probe
