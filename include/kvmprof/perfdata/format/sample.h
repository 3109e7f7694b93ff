#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/perfdata/format/attr.h"
#include "kvmprof/perfdata/format/perf_record.h"

namespace kvmprof::perfdata {

// Who, when and where: the start of a sample, and the end of the kernel's other records.
struct SampleId {
  int32_t pid = -1;
  int32_t tid = -1;
  uint64_t time = 0;
  uint64_t id = 0;
  uint64_t stream_id = 0;
  int32_t cpu = -1;
};

// What the attr does not ask for keeps its default. Readers and spans point into the record.
struct Sample : SampleId {
  CpuMode mode = CpuMode::Unknown;
  uint16_t misc = 0;
  uint64_t ip = 0;
  uint64_t address = 0;
  uint64_t period = 0;   // the attr's when the sample has none
  ByteReader counters;   // PERF_SAMPLE_READ: see CounterCursor
  ByteReader callchain;  // u64 addresses and PERF_CONTEXT_ markers, innermost first
  Bytes raw;
  uint64_t user_abi = 0;
  ByteReader user_registers;  // a u64 for each bit of the attr's mask
  Bytes user_stack;           // only the part that the kernel filled
  uint64_t weight = 0;
  uint64_t data_source = 0;

  // A copy that may outlast the record.
  Sample without_views() const {
    Sample copy = *this;
    copy.counters = copy.callchain = copy.user_registers = {};
    copy.raw = copy.user_stack = {};
    return copy;
  }
};

// False when the record is too short for what its attr promises.
bool decode_sample(const Record& record, const Attr& attr, std::endian order, Sample& sample);

// Appends a whole record. Knows the fields that `record` can ask for.
void encode_sample(const Sample& sample, const Attr& attr, ByteBuffer& out);

struct CounterValue {
  uint64_t id = 0;
  uint64_t value = 0;  // a running total
};

// Walks Sample::counters.
class CounterCursor {
 public:
  CounterCursor(const Sample& sample, const Attr& attr);
  std::optional<CounterValue> next();

 private:
  ByteReader reader_;
  uint64_t read_format_;
  uint64_t left_ = 1;
};

}  // namespace kvmprof::perfdata
