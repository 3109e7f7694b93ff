#pragma once

#include <string>

#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::record {

// Fills in the header features that describe the machine: its names, CPUs, caches, memory and PMUs.
// Those that describe the run (events, command line, version, clocks, build ids) stay as they are.
// `root` holds proc/ and sys/.
void describe_this_machine(perfdata::Metadata& metadata, const std::string& root = "");

}  // namespace kvmprof::record
