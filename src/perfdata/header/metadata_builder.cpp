#include "header/metadata_builder.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/perfdata/format/event_index.h"
#include "kvmprof/perfdata/header/recording_labels.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

#include "header/feature_codec.h"

namespace kvmprof::perfdata {

bool MetadataBuilder::add_event(const Attr& attr, ByteReader ids) {
  std::vector<Event>& events = metadata_.events;
  if (event_list_closed_ || events.size() == EventIndex::kMaxEvents) return false;
  Event event{.attr = attr, .leader = events.size()};
  event.ids.resize(ids.remaining() / 8);
  for (uint64_t& id : event.ids) id = ids.u64();
  events.push_back(std::move(event));
  return true;
}

bool MetadataBuilder::add_feature(uint64_t bit, ByteReader section) {
  if (bit >= kFeatureCount) {
    if (bit >= kNewestFeatureCount) ++unknown_features_;
  } else if (!finished_ && !metadata_.file.features[bit]) {
    const bool decoded = decode_feature(static_cast<Feature>(bit), section, metadata_);
    metadata_.file.features[bit] = decoded;
    if (!decoded) count_lost_feature();
    return decoded;
  }
  return true;
}

void MetadataBuilder::set_traits(RecordingTraits traits) {
  metadata_.labels.clear();
  bool are_whole = true;
  for (RecordingLabel& label : std::exchange(traits.labels, {}))
    are_whole &= try_add_label(metadata_.labels, std::move(label)).empty();
  if (!are_whole) count_lost_feature();
  metadata_.traits = std::move(traits);
}

bool MetadataBuilder::add_record(const Record& record) {
  ByteReader body(record.body, metadata_.order);
  switch (record.type) {
    case RecordType::HeaderAttr: {
      const uint32_t size = std::max(body.at(offsetof(Attr, size)).u32(), kSmallestAttr);
      const Attr attr = decode_attr(body.take(size));
      return body.ok() && add_event(attr, body);
    }
    case RecordType::HeaderBuildId:
      // In a file such records repeat the header, and other threads rely on the metadata by now.
      return (finished_ && !metadata_.file.pipe_format) || decode_build_id(record, metadata_);
    case RecordType::HeaderTracingData:
      add_feature(static_cast<uint64_t>(Feature::TracingData), body);
      break;
    case RecordType::HeaderFeature: {
      const uint64_t bit = body.u64();
      // An empty feature ends the list. Its number is that of a real feature for a newer writer.
      if (!body.at_end()) add_feature(bit, body.take(body.remaining()));
      break;
    }
    case RecordType::EventUpdate: {
      constexpr uint64_t kName = 2;
      if (finished_ || body.u64() != kName) return true;
      const uint64_t id = body.u64();
      renamed_[id] = body.padded_string(body.remaining());
      return true;
    }
    default:
      break;
  }
  return body.ok();
}

void MetadataBuilder::finish() {
  close_event_list();
  finished_ = true;
  if (!metadata_.tracing_data.empty() && !parses_safely_in_child(metadata_.tracing_data)) {
    metadata_.tracing_data.clear();
    count_lost_feature();
  }
  std::optional<TracepointFormats> formats;
  for (Event& event : metadata_.events) {
    for (const uint64_t id : event.ids) {
      if (const auto found = renamed_.find(id); found != renamed_.end()) event.name = found->second;
    }
    if (event.name.empty() && event.attr.type == PERF_TYPE_TRACEPOINT) {
      if (!formats) formats.emplace(metadata_.tracing_data);
      event.name = formats->name(event.attr);
    }
    if (event.name.empty()) event.name = name_from_attr(event.attr);
  }
}

}  // namespace kvmprof::perfdata
