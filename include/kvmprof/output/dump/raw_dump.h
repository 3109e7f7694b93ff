#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/read/verbatim.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::output {

// What -D prints: each record's place, its bytes and its meaning. For the onlooker of a resolver
// whose source copies what wants() says.
class RawDump : public resolve::SampleSink {
 public:
  // perf's commands mark different records as unhandled.
  enum class Wording : uint8_t { Report, Script };

  RawDump(resolve::SymbolStore& store, Wording wording, bool in_file_order, Output& out);

  static bool wants(perfdata::RecordType type);

  void on_verbatim(const resolve::ResolvedVerbatim& verbatim) override;
  void on_sample(const resolve::ResolvedSample& sample) override;

 private:
  void print_bytes(Bytes bytes);
  void print_moment(const perfdata::Record& record, const perfdata::SampleId& id);
  void print_meaning(const resolve::ResolvedVerbatim& verbatim);
  bool print_kernel_record(const resolve::ResolvedVerbatim& verbatim);
  bool is_unhandled(perfdata::RecordType type) const;

  resolve::SymbolStore& store_;
  Wording wording_;
  bool in_file_order_;
  Output& out_;
  bool knows_events_;  // in the pipe format, only after the first record that describes one
  uint64_t sampled_by_any_ = 0;  // PERF_SAMPLE_ bits
  // The last record, if that was a sample. The resolver also makes samples that no record holds.
  std::optional<perfdata::SampleId> dumped_sample_;
};

}  // namespace kvmprof::output
