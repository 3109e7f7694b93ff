#pragma once

#include <string>

#include "kvmprof/perfdata/extensions/extension.h"

namespace kvmprof::disks {

// "raw" or "qcow2", for a disk whose format may be empty. libguestfs is never left to guess, since
// a guest can write to its raw disk a qcow2 header that names any of the host's files.
std::string safe_format_of(const perfdata::VmDescription::Disk& disk);

}  // namespace kvmprof::disks
