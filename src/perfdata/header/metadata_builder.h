#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::perfdata {

// Gathers Metadata from a file's header, and from the records that stand for it in a stream.
class MetadataBuilder {
 public:
  Metadata& metadata() { return metadata_; }
  const Metadata& metadata() const { return metadata_; }

  // False when the list of events is full or closed.
  bool add_event(const Attr& attr, ByteReader ids);
  // Of a feature that comes twice, the first counts. False for a damaged one.
  bool add_feature(uint64_t bit, ByteReader section);
  void count_lost_feature() { ++lost_features_; }
  // Labels that break the rules count as a damaged feature.
  void set_traits(RecordingTraits traits);
  // Takes what it needs from any record that a tool made. False for a damaged one.
  bool add_record(const Record& record);

  // From here on no event is added.
  void close_event_list() { event_list_closed_ = true; }
  // Names the events that have no name. From here on only build ids are added.
  void finish();

  uint64_t unknown_features() const { return unknown_features_; }
  uint64_t lost_features() const { return lost_features_; }

 private:
  Metadata metadata_;
  std::map<uint64_t, std::string> renamed_;  // by id
  bool event_list_closed_ = false;
  bool finished_ = false;
  uint64_t unknown_features_ = 0;
  uint64_t lost_features_ = 0;
};

}  // namespace kvmprof::perfdata
