// What runs in the processes that the recorder forks.
#pragma once

#include "kvmprof/probe/client/probe.h"

#include "protocol/probe_shared_memory.h"

namespace kvmprof {

// Ends the process when the recorder has shut the socket down or died, and the VMM is as it was.
[[noreturn]] void run_probe(const ProbeSettings& settings, ProbeLedger& ledger, int socket);

// Undoes what a dead probe left behind.
void put_vmm_back(int vmm, ProbeLedger& ledger);

constexpr std::chrono::seconds kTimeToPutBack{5};

}  // namespace kvmprof
