#pragma once

#include "kvmprof/perfdata/write/running_totals.h"
#include "kvmprof/perfdata/write/writer.h"

#include "destinations/rotation_preamble.h"

namespace kvmprof::record {

// The old end of a window: what a file that begins there needs of the records that have passed it.
class WindowEdge {
 public:
  explicit WindowEdge(const std::vector<perfdata::Event>& events) : preamble_(events) {
    if (perfdata::reads_counters(events)) totals_.emplace(events);
  }

  void pass(const perfdata::Record& record, Bytes encoded) {
    preamble_.add(record, encoded);
    in_file(record, encoded);
  }
  // The record with its counts as the file has them, until the next call.
  Bytes in_file(const perfdata::Record& record, Bytes encoded) {
    if (!totals_ || record.type != perfdata::RecordType::Sample) return encoded;
    rewritten_.assign(encoded.begin(), encoded.end());
    totals_->rewrite(rewritten_);
    return rewritten_;
  }
  void begin_file(perfdata::Writer& writer, Bytes more = {}) {
    if (totals_) totals_->restart();
    preamble_.write_to(std::bind_front(&perfdata::Writer::write, &writer));
    writer.write(more);
    writer.finish_init();
  }

  RotationPreamble& preamble() { return preamble_; }

 private:
  RotationPreamble preamble_;
  std::optional<perfdata::RunningTotals> totals_;
  ByteBuffer rewritten_;
};

}  // namespace kvmprof::record
