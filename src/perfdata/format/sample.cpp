#include "kvmprof/perfdata/format/sample.h"

#include <bit>

#include "format/record_builder.h"
#include "format/sample_layout.h"

namespace kvmprof::perfdata {
namespace {

// Newer than the kernel headers of some systems that we build on.
constexpr uint64_t kFormatLost = 1 << 4;
constexpr uint64_t kBranchCounters = 1 << 19;

constexpr uint64_t kFormatTimes = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
constexpr uint64_t kAnyWeight = PERF_SAMPLE_WEIGHT | PERF_SAMPLE_WEIGHT_STRUCT;
constexpr uint64_t kUpToCallchain = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
                                    PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
                                    PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD |
                                    PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN;

// Each set bit stands for one u64.
size_t size_of_fields(uint64_t bits) { return 8 * static_cast<size_t>(std::popcount(bits)); }

ByteReader take_counters(ByteReader& in, uint64_t format) {
  const size_t counter_size = 8 + size_of_fields(format & (PERF_FORMAT_ID | kFormatLost));
  const size_t times_size = size_of_fields(format & kFormatTimes);
  if ((format & PERF_FORMAT_GROUP) == 0) return in.take(times_size + counter_size);
  ByteReader ahead = in;
  const uint64_t count = in.checked_count(ahead.u64(), counter_size);
  return in.take(8 + times_size + (count * counter_size));
}

bool has_hardware_index(const Attr& attr) {
  return (attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX) != 0;
}

ByteReader take_branch_stack(ByteReader& in, const Attr& attr) {
  const size_t branch_size =
      sizeof(perf_branch_entry) + size_of_fields(attr.branch_sample_type & kBranchCounters);
  ByteReader ahead = in;
  const uint64_t count = in.checked_count(ahead.u64(), branch_size);
  return in.take((has_hardware_index(attr) ? 16 : 8) + (count * branch_size));
}

// A thread without such registers has the ABI zero, and no values follow.
ByteReader take_registers(ByteReader& in, uint64_t mask, uint64_t& abi) {
  abi = in.u64();
  return abi == 0 ? ByteReader() : in.take(size_of_fields(mask));
}

void read_weights(ByteReader& in, const Attr& attr, Sample& sample) {
  sample.weight = in.u64();
  if (!attr.samples(PERF_SAMPLE_WEIGHT_STRUCT)) return;
  sample.instruction_latency = static_cast<uint16_t>(sample.weight >> 32);
  sample.retire_latency = static_cast<uint16_t>(sample.weight >> 48);
  sample.weight &= UINT32_MAX;
}

Bytes take_user_stack(ByteReader& in) {
  ByteReader stack = in.take(in.u64());
  if (stack.at_end()) return {};
  const Bytes filled = stack.bytes(in.u64());
  if (!stack.ok()) in.fail();
  return filled;
}

// Takes the reader by value, so that the caller's can stay in registers.
bool decode_after_callchain(ByteReader in, const Attr& attr, Sample& sample) {
  if (attr.samples(PERF_SAMPLE_RAW)) sample.raw = in.bytes(in.u32());
  if (attr.samples(PERF_SAMPLE_BRANCH_STACK)) sample.branch_stack = take_branch_stack(in, attr);
  if (attr.samples(PERF_SAMPLE_REGS_USER))
    sample.user_registers = take_registers(in, attr.sample_regs_user, sample.user_abi);
  if (attr.samples(PERF_SAMPLE_STACK_USER)) sample.user_stack = take_user_stack(in);
  if (attr.samples(kAnyWeight)) read_weights(in, attr, sample);
  if (attr.samples(PERF_SAMPLE_DATA_SRC)) sample.data_source = in.u64();
  if (attr.samples(PERF_SAMPLE_TRANSACTION)) sample.transaction = in.u64();
  if (attr.samples(PERF_SAMPLE_REGS_INTR))
    sample.interrupt_registers = take_registers(in, attr.sample_regs_intr, sample.interrupt_abi);
  if (attr.samples(PERF_SAMPLE_PHYS_ADDR)) sample.physical_address = in.u64();
  if (attr.samples(PERF_SAMPLE_CGROUP)) sample.cgroup = in.u64();
  if (attr.samples(PERF_SAMPLE_DATA_PAGE_SIZE)) sample.data_page_size = in.u64();
  if (attr.samples(PERF_SAMPLE_CODE_PAGE_SIZE)) sample.code_page_size = in.u64();
  if (attr.samples(PERF_SAMPLE_AUX)) sample.aux = in.bytes(in.u64());
  return in.ok();
}

// Field by field: GCC assigns a struct of this size with `rep movs`, which takes longer to start
// than the decoding of a plain sample does.
void clear(Sample& sample) {
  static_assert(sizeof(Sample) == 352, "clear the new field too");
  static_cast<SampleId&>(sample) = {};
  sample.counters = ByteReader();
  sample.callchain = ByteReader();
  sample.branch_stack = ByteReader();
  sample.user_registers = ByteReader();
  sample.interrupt_registers = ByteReader();
  sample.raw = Bytes();
  sample.user_stack = Bytes();
  sample.aux = Bytes();
  sample.ip = sample.address = sample.user_abi = sample.weight = sample.data_source = 0;
  sample.transaction = sample.interrupt_abi = sample.physical_address = sample.cgroup = 0;
  sample.data_page_size = sample.code_page_size = 0;
  sample.instruction_latency = sample.retire_latency = 0;
}

Bytes all_of(const ByteReader& reader) { return reader.at(0).rest(); }

void write_branch_stack(const Sample& sample, const Attr& attr, RecordBuilder& out) {
  if (const Bytes branches = all_of(sample.branch_stack); !branches.empty())
    return out.bytes(branches);
  out.u64(0);
  if (has_hardware_index(attr)) out.u64(UINT64_MAX);  // the kernel's "unknown"
}

void write_registers(uint64_t abi, const ByteReader& registers, RecordBuilder& out) {
  out.u64(abi);
  if (abi != 0) out.bytes(all_of(registers));
}

void encode_after_callchain(const Sample& sample, const Attr& attr, RecordBuilder& out) {
  if (attr.samples(PERF_SAMPLE_RAW)) {
    out.u32(static_cast<uint32_t>(align_up(4 + sample.raw.size(), 8) - 4));
    out.bytes(sample.raw);
    out.align();
  }
  if (attr.samples(PERF_SAMPLE_BRANCH_STACK)) write_branch_stack(sample, attr, out);
  if (attr.samples(PERF_SAMPLE_REGS_USER))
    write_registers(sample.user_abi, sample.user_registers, out);
  if (attr.samples(PERF_SAMPLE_STACK_USER)) {
    out.u64(align_up(sample.user_stack.size(), 8));
    out.bytes(sample.user_stack);
    out.align();
    if (!sample.user_stack.empty()) out.u64(sample.user_stack.size());
  }
  if (attr.samples(kAnyWeight)) {
    out.u64(sample.weight | uint64_t{sample.instruction_latency} << 32 |
            uint64_t{sample.retire_latency} << 48);
  }
  if (attr.samples(PERF_SAMPLE_DATA_SRC)) out.u64(sample.data_source);
  if (attr.samples(PERF_SAMPLE_TRANSACTION)) out.u64(sample.transaction);
  if (attr.samples(PERF_SAMPLE_REGS_INTR))
    write_registers(sample.interrupt_abi, sample.interrupt_registers, out);
  if (attr.samples(PERF_SAMPLE_PHYS_ADDR)) out.u64(sample.physical_address);
  if (attr.samples(PERF_SAMPLE_CGROUP)) out.u64(sample.cgroup);
  if (attr.samples(PERF_SAMPLE_DATA_PAGE_SIZE)) out.u64(sample.data_page_size);
  if (attr.samples(PERF_SAMPLE_CODE_PAGE_SIZE)) out.u64(sample.code_page_size);
  if (attr.samples(PERF_SAMPLE_AUX)) {
    out.u64(align_up(sample.aux.size(), 8));
    out.bytes(sample.aux);
    out.align();
  }
}

}  // namespace

[[gnu::flatten]] bool decode_sample(const Record& record, const Attr& attr, std::endian order,
                                    Sample& sample) {
  clear(sample);
  sample.mode = record.mode();
  sample.misc = record.misc;

  ByteReader in(record.body, order);
  if (attr.samples(PERF_SAMPLE_IDENTIFIER)) sample.id = in.u64();
  if (attr.samples(PERF_SAMPLE_IP)) sample.ip = in.u64();
  read_thread_and_time(in, attr, sample);
  if (attr.samples(PERF_SAMPLE_ADDR)) sample.address = in.u64();
  read_ids_and_cpu(in, attr, sample);
  sample.period = attr.samples(PERF_SAMPLE_PERIOD) ? in.u64() : attr.period_or_frequency;
  if (attr.samples(PERF_SAMPLE_READ)) sample.counters = take_counters(in, attr.read_format);
  if (attr.samples(PERF_SAMPLE_CALLCHAIN))
    sample.callchain = ByteReader(in.array(in.u64(), 8), order);
  return attr.samples(~kUpToCallchain) ? decode_after_callchain(in, attr, sample) : in.ok();
}

void encode_sample(const Sample& sample, const Attr& attr, ByteBuffer& out) {
  const unsigned flags = sample.misc & ~unsigned{PERF_RECORD_MISC_CPUMODE_MASK};
  RecordBuilder record(out, RecordType::Sample,
                       static_cast<uint16_t>(flags | static_cast<unsigned>(sample.mode)));
  if (attr.samples(PERF_SAMPLE_IDENTIFIER)) record.u64(sample.id);
  if (attr.samples(PERF_SAMPLE_IP)) record.u64(sample.ip);
  write_thread_and_time(record, attr, sample);
  if (attr.samples(PERF_SAMPLE_ADDR)) record.u64(sample.address);
  write_ids_and_cpu(record, attr, sample);
  if (attr.samples(PERF_SAMPLE_PERIOD)) record.u64(sample.period);
  if (attr.samples(PERF_SAMPLE_READ)) record.bytes(all_of(sample.counters));
  if (attr.samples(PERF_SAMPLE_CALLCHAIN)) {
    const Bytes chain = all_of(sample.callchain);
    record.u64(chain.size() / 8);
    record.bytes(chain);
  }
  encode_after_callchain(sample, attr, record);
  record.finish();
}

CounterCursor::CounterCursor(const Sample& sample, const Attr& attr)
    : reader_(sample.counters), read_format_(attr.read_format) {
  if ((read_format_ & PERF_FORMAT_GROUP) == 0) return;
  left_ = reader_.u64();
  reader_.skip(size_of_fields(read_format_ & kFormatTimes));
}

std::optional<CounterValue> CounterCursor::next() {
  if (left_ == 0) return std::nullopt;
  --left_;
  CounterValue counter;
  counter.value = reader_.u64();
  if ((read_format_ & PERF_FORMAT_GROUP) == 0) {
    reader_.skip(size_of_fields(read_format_ & kFormatTimes));
  }
  if ((read_format_ & PERF_FORMAT_ID) != 0) counter.id = reader_.u64();
  if ((read_format_ & kFormatLost) != 0) reader_.u64();
  return reader_.ok() ? std::optional(counter) : std::nullopt;
}

BranchCursor::BranchCursor(const Sample& sample, const Attr& attr)
    : reader_(sample.branch_stack), left_(reader_.u64()) {
  if (has_hardware_index(attr)) reader_.u64();
}

std::optional<Branch> BranchCursor::next() {
  if (left_ == 0) return std::nullopt;
  --left_;
  return Branch{.from = reader_.u64(), .to = reader_.u64(), .flags = reader_.u64()};
}

}  // namespace kvmprof::perfdata
