#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "kvmprof/perfdata/format/event_index.h"

namespace kvmprof::perfdata {

class EnvelopeJoiner;

// Puts the records of a recording in the making into the order in which a reader will take them.
class RoundSorter {
 public:
  // `record` is as a reader delivers it, with the parts of an extension joined, and `encoded` is
  // what was pushed for it. The end of a round comes after the records that it sets free.
  using Receiver = std::function<void(const Record& record, Bytes encoded)>;

  RoundSorter(std::span<const Event> events, Receiver receiver);
  ~RoundSorter();

  // Whole records, back to back. Those without a time do not wait.
  void push(Bytes records);
  void release_all() { release(UINT64_MAX); }
  uint64_t newest_time() const { return newest_; }
  // The record with its event, and with the time by which it is sorted.
  Record locate(Record record) const;

 private:
  struct Waiting {
    uint64_t time = 0;
    size_t position = 0;
    size_t size = 0;
  };

  void release(uint64_t limit);
  void deliver(Record record, Bytes encoded);

  EventIndex index_;
  Receiver receiver_;
  std::vector<Waiting> waiting_;
  ByteBuffer bytes_;
  ByteBuffer spare_bytes_;
  uint64_t newest_ = 0;
  uint64_t newest_of_last_round_ = 0;
  std::unique_ptr<EnvelopeJoiner> joiner_;
  ByteBuffer parts_;
};

}  // namespace kvmprof::perfdata
