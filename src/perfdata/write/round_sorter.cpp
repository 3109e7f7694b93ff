#include "kvmprof/perfdata/write/round_sorter.h"

#include <algorithm>
#include <utility>

#include "extensions/envelope.h"

namespace kvmprof::perfdata {

RoundSorter::RoundSorter(std::span<const Event> events, Receiver receiver)
    : index_(events), receiver_(std::move(receiver)), joiner_(std::make_unique<EnvelopeJoiner>()) {}

RoundSorter::~RoundSorter() = default;

void RoundSorter::push(Bytes records) {
  ByteReader reader(records);
  for (size_t start = 0; const std::optional<Record> taken = take_record(reader);
       start = reader.position()) {
    const Record record = locate(*taken);
    const Bytes encoded = records.subspan(start, reader.position() - start);
    if (record.type == RecordType::FinishedRound) {
      release(std::exchange(newest_of_last_round_, newest_));
    }
    if (record.time == 0) {
      deliver(record, encoded);
    } else {
      waiting_.push_back({.time = record.time, .position = bytes_.size(), .size = encoded.size()});
      ByteWriter(bytes_).bytes(encoded);
      newest_ = std::max(newest_, record.time);
    }
  }
}

Record RoundSorter::locate(Record record) const {
  if (is_from_kernel(record.type)) {
    index_.locate(record);
  } else if (record.type == RecordType::Extension) {
    record.time = open_envelope(record.body, std::endian::native).value_or(Envelope()).time;
  }
  return record;
}

void RoundSorter::release(uint64_t limit) {
  std::ranges::stable_sort(waiting_, {}, &Waiting::time);
  spare_bytes_.clear();
  for (Waiting& next : waiting_) {
    const Bytes encoded = Bytes(bytes_).subspan(next.position, next.size);
    ByteReader reader(encoded);
    if (next.time > limit) {
      next.position = spare_bytes_.size();
      ByteWriter(spare_bytes_).bytes(encoded);
    } else if (const std::optional<Record> record = take_record(reader)) {
      deliver(locate(*record), encoded);
    }
  }
  std::erase_if(waiting_, [&](const Waiting& next) { return next.time <= limit; });
  bytes_.swap(spare_bytes_);
}

// The parts of an extension have one time, so sorting leaves them together.
void RoundSorter::deliver(Record record, Bytes encoded) {
  const std::optional<Envelope> part = record.type == RecordType::Extension
                                           ? open_envelope(record.body, std::endian::native)
                                           : std::nullopt;
  if (!part) return receiver_(record, encoded);
  if (!part->continues) parts_.clear();
  ByteWriter(parts_).bytes(encoded);
  if (const std::optional<ByteBuffer> body = joiner_->add(*part, record.body)) {
    record.body = *body;
    receiver_(record, parts_);
  }
}

}  // namespace kvmprof::perfdata
