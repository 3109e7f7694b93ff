#pragma once

#include <span>
#include <variant>
#include <vector>

#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/session.h"

namespace kvmprof::resolve {

// A sample with all that it needs from its moment, so that the machines may move on.
struct PendingSample {
  const perfdata::Record* record = nullptr;
  perfdata::Sample fields;
  Task task;
  AddressSpaces spaces;
};

struct PendingSideband {
  const perfdata::Record* record = nullptr;
  perfdata::Sideband decoded;
  Name comm = nullptr;
};

// The records of one batch that have taken effect, but wait for stacks to be unwound: their own,
// or those of samples before them.
struct UnwindBatch {
  perfdata::RecordBatch batch;
  std::vector<std::variant<PendingSample, PendingSideband>> waiting;
  // By the index in `waiting`. It never shrinks, so that its vectors are used again.
  std::vector<std::vector<uint64_t>> unwound;
};

}  // namespace kvmprof::resolve
