#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/perfdata/metadata.h"
#include "kvmprof/perfdata/record.h"

namespace kvmprof {

// Finds the event and the time of the kernel's records without decoding them.
class EventIndex {
 public:
  static constexpr size_t kMaxEvents = UINT16_MAX;

  // There must be at least one event, and at most kMaxEvents.
  explicit EventIndex(std::span<const Event> events, std::endian order = std::endian::native);

  std::optional<size_t> event_with_id(uint64_t id) const;

  // Sets `event` and `time`. False for a record that is too short, and for a sample whose id is no
  // event's. Any other record without a known id goes to the first event.
  bool locate(Record& record) const;

 private:
  // Where a field lies: in bytes from the start of a sample, and from the end of other records.
  struct Place {
    std::optional<size_t> in_sample;
    std::optional<size_t> in_trailer;
  };

  static Place place_of(const Attr& attr, uint64_t field);
  // Zero when such records do not have the field; nothing when this one is too short for it.
  std::optional<uint64_t> field_at(const Place& place, const Record& record) const;

  std::endian order_;
  Place id_;
  std::vector<Place> times_;
  absl::flat_hash_map<uint64_t, uint16_t> events_;
};

}  // namespace kvmprof
