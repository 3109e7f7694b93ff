#pragma once

#include <functional>

#include "kvmprof/perfdata/format/sideband.h"

namespace kvmprof::record {

struct ProcessListener {
  std::function<void(const perfdata::TaskRecord&)> on_thread;
  std::function<void(const perfdata::CommRecord&)> on_name;
  std::function<void(const perfdata::MmapRecord&)> on_map;
};

// Makes up from /proc the records that the kernel would have written when the process started.
// Says nothing of one that is gone. Returns false when we may not see its maps.
bool describe_process(int pid, const ProcessListener& listener);

}  // namespace kvmprof::record
