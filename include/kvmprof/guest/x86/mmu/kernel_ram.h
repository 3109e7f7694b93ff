// What a Linux guest itself knows of its RAM. The guest may lie, so its word only chooses among
// layouts that the host allows, and makes them smaller.
#pragma once

#include <cstddef>
#include <vector>

#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

// Rising ranges below `limit`, from the direct map, or on i386, where that leaves out high memory,
// from the e820 table. Under a wrong layout some or all are missing.
std::vector<Range<GuestPhysical>> ram_seen_by(const LinuxKernel& kernel, GuestPhysical limit);

// How many NUMA nodes have their description, which lies in their own RAM, where the kernel put it.
size_t count_nodes_in_place(const LinuxKernel& kernel);

}  // namespace kvmprof::guest
