#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvmprof/perfdata/metadata.h"
#include "kvmprof/perfdata/record.h"

namespace kvmprof {

// Finds the event and the time of the kernel's records without decoding them.
class EventIndex {
 public:
  // There must be at least one event, and at most kMaxEvents.
  explicit EventIndex(std::span<const Event> events, std::endian order = std::endian::native);

  static constexpr size_t kMaxEvents = UINT16_MAX;

  std::optional<size_t> event_with_id(uint64_t id) const;

  // Sets `event` and `time`. False when the record is too short or its id is no event's.
  bool locate(Record& record) const;

 private:
  // Where a field lies: in bytes from the start of a sample, and from the end of other records.
  struct Place {
    std::optional<uint8_t> in_sample;
    std::optional<uint8_t> in_trailer;
  };
  struct Slot {
    uint64_t id = 0;
    uint16_t event = 0;
  };

  static Place place_of(const Attr& attr, uint64_t field);
  size_t slot_of(uint64_t id) const;

  std::endian order_;
  Place id_;
  std::vector<Place> times_;
  std::vector<Slot> slots_;
};

}  // namespace kvmprof
