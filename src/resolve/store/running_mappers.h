#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "kvmprof/perfdata/format/sideband.h"

namespace kvmprof::resolve {

// The first and the latest process to map one file. While a recording is still being made, /proc
// leads through them to a file that was deleted or replaced, or that lies in a container.
class RunningMappers {
 public:
  void add(const perfdata::MmapRecord& map);
  // `path` itself, unless only one of the processes leads to this build. Any thread may call.
  std::string way_to(const std::string& path, const BuildId& build_id) const;

 private:
  struct Mapper {
    int32_t tid = 0;
    uint64_t start = 0;
    uint64_t size = 0;
  };

  mutable std::mutex mutex_;
  std::optional<Mapper> first_;
  Mapper latest_;
};

}  // namespace kvmprof::resolve
