// Turns guests' disks into folders with the files that one recording needs.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/vm_name.h"
#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/perfdata/read/record_source.h"

namespace kvmprof::disks {

// A regular file or a block device.
bool is_disk(const std::string& path);

struct DiskRequest {
  std::string recording;
  std::vector<ksyms::GuestPath> roots;  // folders and disks
  bool uses_noted_disks = false;
  VmSelectors vms;  // whose noted disks; none means all
  // For a recording that perfdata::open_recording() does not take.
  std::function<std::unique_ptr<perfdata::RecordSource>(Diagnostics&)> open;
};

// The request's roots with folders in the place of disks, and then those of the noted disks. With
// any disk to read, it makes a pass over the recording, and so fails for a pipe.
std::vector<ksyms::GuestPath> roots_from_disks(const DiskRequest& request,
                                               Diagnostics& diagnostics);

}  // namespace kvmprof::disks
