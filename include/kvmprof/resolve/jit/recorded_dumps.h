// The jitdump files that a recording's processes mapped, as far as they are still on the disk.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/perfdata/read/record_source.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::resolve {

// A map record that outlasts its batch.
struct KeptMap {
  perfdata::SampleId id;
  size_t event = 0;
  perfdata::MmapRecord map;  // without its path
  std::string path;
};

struct RecordedDump {
  KeptMap announcement;
  UniqueFd file;  // none if it is gone, or is not that process's
  // The dump's times count only if all lie in here. Empty when the clocks differ.
  Range<uint64_t> plausible_times;
  uint64_t end = UINT64_MAX;       // of the process, or of its program
  std::vector<KeptMap> code_maps;  // its maps that may hold generated code, in time order
};

// Reads `source` to its end. A file is tied to the recording as for its names.
void for_each_recorded_dump(perfdata::RecordSource& source, const symbols::SearchPaths& paths,
                            Diagnostics& diagnostics,
                            const std::function<void(const RecordedDump&)>& visit);

}  // namespace kvmprof::resolve
