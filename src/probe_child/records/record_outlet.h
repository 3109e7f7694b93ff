#pragma once

#include <functional>

#include "kvmprof/perfdata/extensions/extension.h"

namespace kvmprof::probe::child {

// Takes whole records: to the recorder, or for a dump into a buffer.
using RecordOutlet = std::function<void(Bytes)>;

inline void send_extension(const perfdata::Extension& extension, uint64_t time,
                           const RecordOutlet& outlet) {
  ByteBuffer records;
  perfdata::encode_extension(extension, time, records);
  outlet(records);
}

}  // namespace kvmprof::probe::child
