// The order of the 8-byte fields that say who, when and where.
#pragma once

#include <linux/perf_event.h>

#include <array>
#include <cstdint>

#include "kvmprof/perfdata/format/sample.h"

namespace kvmprof::perfdata {

constexpr auto kSampleStart = std::to_array<uint64_t>(
    {PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_IP, PERF_SAMPLE_TID, PERF_SAMPLE_TIME, PERF_SAMPLE_ADDR,
     PERF_SAMPLE_ID, PERF_SAMPLE_STREAM_ID, PERF_SAMPLE_CPU});

// Ends the kernel's other records when the attr has sample_id_all.
constexpr auto kTrailer =
    std::to_array<uint64_t>({PERF_SAMPLE_TID, PERF_SAMPLE_TIME, PERF_SAMPLE_ID,
                             PERF_SAMPLE_STREAM_ID, PERF_SAMPLE_CPU, PERF_SAMPLE_IDENTIFIER});

inline size_t trailer_size(const Attr& attr) {
  size_t size = 0;
  for (const uint64_t field : kTrailer) size += attr.samples(field) ? 8 : 0;
  return attr.has(AttrFlag::SampleIdAll) ? size : 0;
}

inline void read_thread_and_time(ByteReader& in, const Attr& attr, SampleId& id) {
  if (attr.samples(PERF_SAMPLE_TID)) {
    id.pid = in.i32();
    id.tid = in.i32();
  }
  if (attr.samples(PERF_SAMPLE_TIME)) id.time = in.u64();
}

inline void read_ids_and_cpu(ByteReader& in, const Attr& attr, SampleId& id) {
  if (attr.samples(PERF_SAMPLE_ID)) id.id = in.u64();
  if (attr.samples(PERF_SAMPLE_STREAM_ID)) id.stream_id = in.u64();
  if (attr.samples(PERF_SAMPLE_CPU)) {
    id.cpu = in.i32();
    in.u32();
  }
}

inline ByteReader trailer_of(const ByteReader& body, const Attr& attr) {
  return body.at(body.remaining() - trailer_size(attr));
}

inline void read_trailer(ByteReader& trailer, const Attr& attr, SampleId& id) {
  if (!attr.has(AttrFlag::SampleIdAll)) return;
  read_thread_and_time(trailer, attr, id);
  read_ids_and_cpu(trailer, attr, id);
  if (attr.samples(PERF_SAMPLE_IDENTIFIER)) id.id = trailer.u64();
}

inline void write_thread_and_time(ByteWriter& out, const Attr& attr, const SampleId& id) {
  if (attr.samples(PERF_SAMPLE_TID)) {
    out.i32(id.pid);
    out.i32(id.tid);
  }
  if (attr.samples(PERF_SAMPLE_TIME)) out.u64(id.time);
}

inline void write_ids_and_cpu(ByteWriter& out, const Attr& attr, const SampleId& id) {
  if (attr.samples(PERF_SAMPLE_ID)) out.u64(id.id);
  if (attr.samples(PERF_SAMPLE_STREAM_ID)) out.u64(id.stream_id);
  if (attr.samples(PERF_SAMPLE_CPU)) {
    out.i32(id.cpu);
    out.u32(0);
  }
}

}  // namespace kvmprof::perfdata
