#include "kvmprof/perfdata/read/verbatim.h"

#include <algorithm>
#include <array>

#include "extensions/envelope.h"
#include "format/sample_layout.h"
#include "read/verbatim_copier.h"

namespace kvmprof::perfdata {
namespace {

constexpr auto kExtensionNames = std::to_array<std::string_view>({"feature",
                                                                  "vm",
                                                                  "file_identity",
                                                                  "guest_symbol_files",
                                                                  "guest_code",
                                                                  "guest_code_end",
                                                                  "guest_stack_method",
                                                                  "guest_task",
                                                                  "guest_map",
                                                                  "guest_mm_end",
                                                                  "heartbeat",
                                                                  "full_ring",
                                                                  "recording_traits",
                                                                  "guest_symbol_table",
                                                                  "guest_file_excerpt",
                                                                  "guest_file_code",
                                                                  "guest_jit_names",
                                                                  "guest_generated_code",
                                                                  "guest_look",
                                                                  "cpu_taken",
                                                                  "vcpu_held",
                                                                  "vm_counters",
                                                                  "guest_resources",
                                                                  "jit_names",
                                                                  "host_kernel_symbols"});

}  // namespace

void VerbatimCopier::watch(RecordStream& stream, std::string_view file, uint64_t start) {
  if (!wants_) return;
  stream.show_records_to([this, file, start](const Record& record, uint64_t offset) {
    if (wants_(record.type)) copy(record, file, offset - start);
  });
}

void VerbatimCopier::copy(Record record, std::string_view file, uint64_t offset) {
  const EventIndex* const index = is_from_kernel(record.type) ? router_.index() : nullptr;
  if (index != nullptr && !index->locate(record)) record.time = 0;

  carried_.clear();
  ByteWriter out(carried_);
  out.u64(offset);
  out.c_string(file);
  out.bytes({record.body.data() - kRecordHeaderSize, record.body.size() + kRecordHeaderSize});
  if (carried_.size() > room_.size()) {
    chunk_ = pool_.take(std::max(carried_.size(), ChunkPool::kChunkSize));
    room_ = chunk_->bytes();
  }
  std::ranges::copy(carried_, room_.begin());
  queue_.push({.type = kVerbatimType,
               .event = record.event,
               .time = record.time,
               .body = room_.first(carried_.size())},
              chunk_);
  room_ = room_.subspan(carried_.size());
}

VerbatimRecord open_verbatim(const Record& carrier, const Metadata& metadata) {
  VerbatimRecord verbatim;
  ByteReader carried(carrier.body);
  verbatim.offset = carried.u64();
  verbatim.file = carried.c_string();
  verbatim.bytes = carried.rest();

  ByteReader bytes(verbatim.bytes, metadata.order);
  Record& record = verbatim.record = take_record(bytes).value();
  record.event = carrier.event;
  record.time = carrier.time;
  if (is_from_kernel(record.type) && record.type != RecordType::Sample) {
    const Attr& attr = metadata.events[record.event].attr;
    ByteReader trailer = trailer_of(ByteReader(record.body, metadata.order), attr);
    read_trailer(trailer, attr, verbatim.id);
  }
  return verbatim;
}

std::optional<ExtensionLabel> label_of_extension(const Record& record, std::endian order) {
  const std::optional<Envelope> envelope = open_envelope(record.body, order);
  if (!envelope) return std::nullopt;
  return ExtensionLabel{
      .kind = envelope->kind,
      .name = envelope->kind < kExtensionNames.size() ? kExtensionNames[envelope->kind] : "",
      .time = envelope->time,
      .continues = envelope->continues};
}

}  // namespace kvmprof::perfdata
