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
  ByteReader branch_stack;  // with its count in front: see BranchCursor
  uint64_t user_abi = 0;
  ByteReader user_registers;  // a u64 for each bit of the attr's mask
  Bytes user_stack;           // only the part that the kernel filled
  uint64_t weight = 0;
  uint16_t instruction_latency = 0;  // these two only with PERF_SAMPLE_WEIGHT_STRUCT
  uint16_t retire_latency = 0;
  uint64_t data_source = 0;
  uint64_t transaction = 0;
  uint64_t interrupt_abi = 0;
  ByteReader interrupt_registers;
  uint64_t physical_address = 0;
  uint64_t cgroup = 0;
  uint64_t data_page_size = 0;
  uint64_t code_page_size = 0;
  Bytes aux;  // the end of a hardware trace

  // A copy that may outlast the record.
  Sample without_views() const {
    Sample copy = *this;
    copy.counters = copy.callchain = copy.branch_stack = {};
    copy.user_registers = copy.interrupt_registers = {};
    copy.raw = copy.user_stack = copy.aux = {};
    return copy;
  }
};

// False when the record is too short for what its attr promises.
bool decode_sample(const Record& record, const Attr& attr, std::endian order, Sample& sample);

// Appends a whole record.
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

// A branch that the CPU took.
struct Branch {
  uint64_t from = 0;
  uint64_t to = 0;
  uint64_t flags = 0;  // the bit fields of perf_branch_entry
};

// Walks Sample::branch_stack, from the latest branch back.
class BranchCursor {
 public:
  BranchCursor(const Sample& sample, const Attr& attr);
  std::optional<Branch> next();

 private:
  ByteReader reader_;
  uint64_t left_;
};

}  // namespace kvmprof::perfdata
