#include <linux/perf_event.h>

#include <optional>

#include "kvmprof/perfdata/format/sample.h"

#include "time_each.h"

namespace kvmprof {
namespace {

constexpr size_t kSamples = 1000;
constexpr size_t kChainLength = 32;
constexpr size_t kRegisters = 20;
constexpr size_t kStackBytes = 8192;

ByteBuffer encode_samples(const perfdata::Attr& attr) {
  const ByteBuffer zeros(kStackBytes);
  perfdata::Sample sample;
  sample.callchain = ByteReader(Bytes(zeros).first(kChainLength * sizeof(uint64_t)));
  sample.user_abi = PERF_SAMPLE_REGS_ABI_64;
  sample.user_registers = ByteReader(Bytes(zeros).first(kRegisters * sizeof(uint64_t)));
  sample.user_stack = zeros;
  ByteBuffer records;
  for (; sample.time < kSamples; ++sample.time) perfdata::encode_sample(sample, attr, records);
  return records;
}

void decode_records(benchmark::State& state, uint64_t stack_fields) {
  const perfdata::Attr attr{.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                           PERF_SAMPLE_PERIOD | stack_fields,
                            .sample_regs_user = (1U << kRegisters) - 1,
                            .sample_stack_user = kStackBytes};
  const ByteBuffer records = encode_samples(attr);
  perfdata::Sample sample;
  size_t decoded = 0;
  while (state.KeepRunning()) {
    decoded = 0;
    for (ByteReader reader(records);
         const std::optional<perfdata::Record> record = perfdata::take_record(reader);) {
      decoded += perfdata::decode_sample(*record, attr, std::endian::native, sample) ? 1 : 0;
      benchmark::DoNotOptimize(sample);
    }
  }
  if (decoded != kSamples) state.SkipWithError("some samples were not decoded");
  show_time_of_each(state, kSamples);
}

BENCHMARK_CAPTURE(decode_records, flat, 0);
BENCHMARK_CAPTURE(decode_records, fp, PERF_SAMPLE_CALLCHAIN);
BENCHMARK_CAPTURE(decode_records, dwarf,
                  PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);

}  // namespace
}  // namespace kvmprof
