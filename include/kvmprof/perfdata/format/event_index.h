#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/perfdata/format/perf_record.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::perfdata {

// Finds the event and the time of the kernel's records without decoding them.
class EventIndex {
 public:
  static constexpr size_t kMaxEvents = UINT16_MAX;

  // There must be at least one event, and at most kMaxEvents.
  explicit EventIndex(std::span<const Event> events, std::endian order = std::endian::native);

  std::optional<size_t> event_with_id(uint64_t id) const;
  std::endian order() const { return order_; }

  // Sets `event` and `time`. False for a record that is too short, and for a sample whose id is no
  // event's. Any other record without a known id goes to the first event.
  bool locate(Record& record) const {
    record.event = 0;
    ByteReader id_field = field_at(id_, record);
    // Records that a tool synthesized have an id of zero.
    if (const uint64_t id = id_field.u64(); id != 0) {
      const auto found = events_.find(id);
      if (found == events_.end() && record.type == RecordType::Sample) return false;
      if (found != events_.end()) record.event = found->second;
    }
    ByteReader time_field = field_at(times_[record.event], record);
    const uint64_t time = time_field.u64();
    record.time = time == UINT64_MAX ? 0 : time;
    return id_field.ok() && time_field.ok();
  }

 private:
  // Where a field lies: in bytes from the start of a sample, and from the end of other records.
  struct FieldOffsets {
    std::optional<size_t> in_sample;
    std::optional<size_t> in_trailer;
  };

  static FieldOffsets offsets_of(const Attr& attr, uint64_t field);

  // A field that such records do not have reads as zero.
  ByteReader field_at(const FieldOffsets& offsets, const Record& record) const {
    static constexpr uint64_t kAbsent = 0;
    const bool sample = record.type == RecordType::Sample;
    const std::optional<size_t>& offset = sample ? offsets.in_sample : offsets.in_trailer;
    if (!offset) return ByteReader(bytes_of(kAbsent));
    return ByteReader(record.body, order_).at(sample ? *offset : record.body.size() - *offset);
  }

  std::endian order_;
  FieldOffsets id_;
  std::vector<FieldOffsets> times_;
  absl::flat_hash_map<uint64_t, uint16_t> events_;
};

}  // namespace kvmprof::perfdata
