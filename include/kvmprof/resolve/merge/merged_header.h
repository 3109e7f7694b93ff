#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::resolve {

// When the recording's file was last written, in nanoseconds since 1970.
uint64_t time_of_last_write(const perfdata::Metadata& recording);
// What to add to its times for the wall clock's. If it does not tell, it ended at its last write.
// None if it does not tell when it ended either.
std::optional<uint64_t> lead_of_wall_clock(const perfdata::Metadata& recording);

// The metadata of several recordings as one: all their events, the span of their times on the wall
// clock, and what they agree on of their machines.
class MergedHeader {
 public:
  void add(const perfdata::Metadata& recording);
  // The index of each of its events among all. None if one of them was never added.
  std::optional<std::vector<uint16_t>> events_of(const perfdata::Metadata& recording) const;

  const perfdata::Metadata& metadata() const { return metadata_; }
  size_t recordings() const { return recordings_; }
  size_t undated() const { return undated_; }

 private:
  // A name, and how many events before this one in its recording have that too.
  using EventKey = std::pair<std::string, size_t>;

  static std::vector<EventKey> keys_of(const perfdata::Metadata& recording);
  void add_events(const perfdata::Metadata& recording);
  void add_times(const perfdata::Metadata& recording);

  perfdata::Metadata metadata_;
  std::map<EventKey, uint16_t> events_;
  std::optional<perfdata::TimeSpan> times_;
  bool knows_start_ = false;
  size_t recordings_ = 0;
  size_t undated_ = 0;
};

}  // namespace kvmprof::resolve
