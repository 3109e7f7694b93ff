// The hardware traces of a recording. Their bytes stay in the file until they are needed.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "kvmprof/perfdata/format/sample.h"

namespace kvmprof::perfdata {

// An AUXTRACE record: what the recorder took out of one AUX buffer at one time.
struct AuxPiece {
  uint64_t size = 0;    // with up to 7 bytes of padding
  uint64_t offset = 0;  // among all the bytes that went into that buffer
  uint64_t read_at_tsc = 0;
  uint32_t buffer = 0;
  int32_t tid = -1;
  int32_t cpu = -1;       // none for a thread's own buffer
  uint64_t position = 0;  // of the bytes, in the file
};

// An ITRACE_START record, or an AUX record that tells of a full buffer.
struct AuxNotice {
  SampleId id;
  bool is_full = false;
  uint64_t offset = 0;  // at which a full buffer's trace breaks off
};

struct AuxTraces {
  static constexpr uint32_t kIntelPt = 1;

  // From AUXTRACE_INFO: the kind of hardware, and words whose meaning depends on it.
  uint32_t kind = 0;
  std::vector<uint64_t> info;
  std::vector<AuxPiece> pieces;    // in the order of the file
  std::vector<AuxNotice> notices;  // in time order
  // Gives less if the file has shrunk.
  std::function<ByteBuffer(uint64_t position, uint64_t size)> read;
};

}  // namespace kvmprof::perfdata
