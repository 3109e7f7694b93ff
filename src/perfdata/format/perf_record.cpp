#include "kvmprof/perfdata/format/perf_record.h"

#include <array>

#include "kvmprof/base/error.h"

#include "format/record_builder.h"

namespace kvmprof::perfdata {
namespace {

constexpr auto kKernelNames = std::to_array<std::string_view>({"",
                                                               "MMAP",
                                                               "LOST",
                                                               "COMM",
                                                               "EXIT",
                                                               "THROTTLE",
                                                               "UNTHROTTLE",
                                                               "FORK",
                                                               "READ",
                                                               "SAMPLE",
                                                               "MMAP2",
                                                               "AUX",
                                                               "ITRACE_START",
                                                               "LOST_SAMPLES",
                                                               "SWITCH",
                                                               "SWITCH_CPU_WIDE",
                                                               "NAMESPACES",
                                                               "KSYMBOL",
                                                               "BPF_EVENT",
                                                               "CGROUP",
                                                               "TEXT_POKE",
                                                               "AUX_OUTPUT_HW_ID",
                                                               "CALLCHAIN_DEFERRED"});

constexpr auto kToolNames = std::to_array<std::string_view>(
    {"ATTR",           "EVENT_TYPE",    "TRACING_DATA",    "BUILD_ID",
     "FINISHED_ROUND", "ID_INDEX",      "AUXTRACE_INFO",   "AUXTRACE",
     "AUXTRACE_ERROR", "THREAD_MAP",    "CPU_MAP",         "STAT_CONFIG",
     "STAT",           "STAT_ROUND",    "EVENT_UPDATE",    "TIME_CONV",
     "FEATURE",        "COMPRESSED",    "FINISHED_INIT",   "COMPRESSED2",
     "BPF_METADATA",   "SCHEDSTAT_CPU", "SCHEDSTAT_DOMAIN"});

}  // namespace

std::string_view record_type_name(RecordType type) {
  const auto number = static_cast<size_t>(type);
  if (number < kKernelNames.size()) return kKernelNames[number];
  const size_t index = number - static_cast<size_t>(RecordType::HeaderAttr);
  return index < kToolNames.size() ? kToolNames[index] : "";
}

void RecordBuilder::finish() {
  align();
  finish_unaligned();
}

void RecordBuilder::finish_unaligned() {
  if (length() > UINT16_MAX) fail("a record of {} bytes is too long for perf.data", length());
  patch(start_ + kRecordHeaderSize - sizeof(uint16_t), static_cast<uint16_t>(length()));
}

void encode_record(const Record& record, ByteBuffer& out) {
  RecordBuilder builder(out, record.type, record.misc);
  builder.bytes(record.body);
  builder.finish();
}

}  // namespace kvmprof::perfdata
