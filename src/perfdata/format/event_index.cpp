#include "kvmprof/perfdata/format/event_index.h"

#include "format/sample_layout.h"

namespace kvmprof::perfdata {
namespace {

std::optional<size_t> offset_in(std::span<const uint64_t> layout, const Attr& attr,
                                uint64_t field) {
  size_t offset = 0;
  for (const uint64_t candidate : layout) {
    if (!attr.samples(candidate)) continue;
    if (candidate == field) return offset;
    offset += 8;
  }
  return std::nullopt;
}

}  // namespace

EventIndex::EventIndex(std::span<const Event> events, std::endian order) : order_(order) {
  for (const Event& event : events) {
    for (const uint64_t id : event.ids) events_.emplace(id, static_cast<uint16_t>(times_.size()));
    times_.push_back(offsets_of(event.attr, PERF_SAMPLE_TIME));
  }
  // All events of a recording keep their id in the same place, or none could be found.
  const Attr& first = events.front().attr;
  if (events.size() > 1) {
    id_ = offsets_of(
        first, first.samples(PERF_SAMPLE_IDENTIFIER) ? PERF_SAMPLE_IDENTIFIER : PERF_SAMPLE_ID);
  }
}

EventIndex::FieldOffsets EventIndex::offsets_of(const Attr& attr, uint64_t field) {
  FieldOffsets offsets{.in_sample = offset_in(kSampleStart, attr, field)};
  const std::optional<size_t> offset = offset_in(kTrailer, attr, field);
  if (offset && attr.has(AttrFlag::SampleIdAll)) offsets.in_trailer = trailer_size(attr) - *offset;
  return offsets;
}

std::optional<size_t> EventIndex::event_with_id(uint64_t id) const {
  const auto found = events_.find(id);
  if (found != events_.end()) return found->second;
  // Old recordings of one event list no ids.
  return times_.size() == 1 ? std::optional<size_t>(0) : std::nullopt;
}

}  // namespace kvmprof::perfdata
