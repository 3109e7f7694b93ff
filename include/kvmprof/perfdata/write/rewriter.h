#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kvmprof/base/os/output_file.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/perfdata/read/record_source.h"

namespace kvmprof::perfdata {

struct RecordEdits {
  struct Addition {
    uint64_t time = 0;
    ByteBuffer records;
  };

  // In time order. Each goes before the first record that is no older, which keeps rounds true.
  std::vector<Addition> additions;
  // Is asked about each map record, with its time.
  std::function<bool(const MmapRecord&, uint64_t)> drops_map;
};

// Copies a recording record by record, with the records and header features that no reader here
// knows. The copy is one uncompressed file or pipe, whatever form the original has.
class Rewriter {
 public:
  // As for open_recording(). A pipe is read to its end here, into a temporary file.
  explicit Rewriter(const std::string& path);

  std::unique_ptr<RecordSource> read(Diagnostics& diagnostics) const;
  // `metadata` is that of a source which was read to its end, with any further build ids.
  void write(OutputFile& output, const Metadata& metadata, const RecordEdits& edits,
             Diagnostics& diagnostics) const;

 private:
  UniqueFd reopen() const;

  std::string name_;
  UniqueFd file_;
};

}  // namespace kvmprof::perfdata
