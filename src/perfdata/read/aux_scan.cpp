#include "read/aux_scan.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "format/sample_layout.h"
#include "header/file_header.h"
#include "read/record_stream.h"

namespace kvmprof::perfdata {
namespace {

std::optional<AuxNotice> decode_notice(const Record& record, const Attr& attr, std::endian order) {
  ByteReader body(record.body, order);
  ByteReader trailer = body.at(record.body.size() - trailer_size(attr));
  AuxNotice notice{.is_full = record.type == RecordType::Aux};
  if (attr.has(AttrFlag::SampleIdAll)) {
    read_thread_and_time(trailer, attr, notice.id);
    read_ids_and_cpu(trailer, attr, notice.id);
  }
  if (notice.is_full) {
    notice.offset = body.u64();
    notice.offset += body.u64();
    if ((body.u64() & PERF_AUX_FLAG_TRUNCATED) == 0) return std::nullopt;
  } else {
    notice.id.pid = body.i32();
    notice.id.tid = body.i32();
  }
  return body.ok() && trailer.ok() ? std::optional(notice) : std::nullopt;
}

}  // namespace

AuxTraces scan_for_traces(Input file, const Metadata& metadata, const EventIndex& index) {
  const auto input = std::make_shared<Input>(std::move(file));
  MetadataBuilder known_already;
  read_file_header(*input, known_already);
  const auto pool = std::make_shared<ChunkPool>();
  RecordStream stream(*input, metadata.order, *pool);

  AuxTraces traces;
  while (std::optional<Record> record = stream.next()) {
    ByteReader body(record->body, metadata.order);
    if (record->type == RecordType::AuxtraceInfo && traces.kind == 0) {
      traces.kind = body.take(sizeof(uint64_t)).u32();
      while (body.remaining() >= sizeof(uint64_t)) traces.info.push_back(body.u64());
    } else if (record->type == RecordType::Auxtrace) {
      const AuxPiece piece{body.u64(), body.u64(), body.u64(),           body.u32(),
                           body.i32(), body.i32(), stream.aux_position()};
      if (body.ok() && piece.size > 0) traces.pieces.push_back(piece);
    } else if ((record->type == RecordType::Aux || record->type == RecordType::ItraceStart) &&
               index.locate(*record)) {
      const Attr& attr = metadata.events[record->event].attr;
      if (const auto notice = decode_notice(*record, attr, metadata.order))
        traces.notices.push_back(*notice);
    }
  }
  std::ranges::stable_sort(traces.notices, {}, [](const AuxNotice& it) { return it.id.time; });
  traces.read = [input](uint64_t position, uint64_t size) {
    return input->read_at(position, size);
  };
  return traces;
}

}  // namespace kvmprof::perfdata
