#include "kvmprof/perfdata/write/running_totals.h"

#include <linux/perf_event.h>

#include <bit>

namespace kvmprof::perfdata {

void RunningTotals::rewrite(ByteBuffer& records) {
  for (ByteReader reader(records); auto record = take_record(reader);) {
    if (!is_from_kernel(record->type) || !index_.locate(*record)) continue;
    const Attr& attr = events_[record->event].attr;
    if (record->type == RecordType::Fork || record->type == RecordType::Exit) {
      if (const auto task = decode_sideband(*record, attr, std::endian::native))
        gains_.apply(*task);
    } else if (record->type == RecordType::Sample && attr.samples(PERF_SAMPLE_READ)) {
      Sample sample;
      if (decode_sample(*record, attr, std::endian::native, sample))
        rewrite_counters(sample, attr, records);
    }
  }
}

void RunningTotals::rewrite_counters(const Sample& sample, const Attr& attr, ByteBuffer& records) {
  const auto size_with = [&](uint64_t fields) {
    return sizeof(uint64_t) * (1 + static_cast<size_t>(std::popcount(attr.read_format & fields)));
  };
  auto position = static_cast<size_t>(sample.counters.at(0).rest().data() - records.data());
  // A group has its size and its times in front.
  if ((attr.read_format & PERF_FORMAT_GROUP) != 0)
    position += size_with(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
  for (const auto& [id, gain] : gains_.take(sample, attr)) {
    ByteWriter(records).patch(position, totals_[id] += gain);
    position += size_with(PERF_FORMAT_ID | PERF_FORMAT_LOST);
  }
}

}  // namespace kvmprof::perfdata
