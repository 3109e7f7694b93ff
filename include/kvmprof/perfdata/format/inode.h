// Whether an open file is the one that a map record speaks of.
#pragma once

#include "kvmprof/perfdata/format/sideband.h"

namespace kvmprof::perfdata {

bool has_inode(int fd, const Inode& inode);
// Leaves out the device, whose number can change when it is mounted again.
bool has_inode_number(int fd, const Inode& inode);

}  // namespace kvmprof::perfdata
