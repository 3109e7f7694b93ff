#pragma once

#include <deque>
#include <functional>

#include "kvmprof/perfdata/format/perf_record.h"

namespace kvmprof::record {

// A queue of records as a RoundSorter delivers them, in one block of memory.
class RecordWindow {
 public:
  struct Entry {
    uint64_t time = 0;
    uint32_t size = 0;
    uint32_t joined_size = 0;  // of the body of an extension that has several parts
    uint16_t event = 0;
    bool is_overwritable = false;
  };
  using Taker = std::function<void(const perfdata::Record& record, Bytes encoded)>;

  void push(const perfdata::Record& record, Bytes encoded, bool is_overwritable) {
    const bool has_parts = encoded.size() != perfdata::kRecordHeaderSize + record.body.size();
    const Bytes joined = has_parts ? record.body : Bytes();
    if (start_ > bytes_.size() / 2)
      bytes_.erase(bytes_.begin(),
                   bytes_.begin() + static_cast<ptrdiff_t>(std::exchange(start_, 0)));
    ByteWriter(bytes_).bytes(encoded);
    ByteWriter(bytes_).bytes(joined);
    entries_.push_back({record.time, static_cast<uint32_t>(encoded.size()),
                        static_cast<uint32_t>(joined.size()), record.event, is_overwritable});
    if (is_overwritable) overwritable_bytes_ += encoded.size();
  }

  void pop(const Taker& take) {
    const Entry entry = entries_.front();
    entries_.pop_front();
    ByteReader rest(Bytes(bytes_).subspan(start_));
    start_ += size_t{entry.size} + entry.joined_size;
    if (entry.is_overwritable) overwritable_bytes_ -= entry.size;
    deliver(entry, rest, take);
  }

  void for_each(const Taker& take) const {
    ByteReader rest(Bytes(bytes_).subspan(start_));
    for (const Entry& entry : entries_) deliver(entry, rest, take);
  }

  void shrink_to_fit() { bytes_.shrink_to_fit(); }
  uint64_t memory() const { return bytes_.size() + (entries_.size() * sizeof(Entry)); }
  bool empty() const { return entries_.empty(); }
  const Entry& oldest() const { return entries_.front(); }
  uint64_t overwritable_bytes() const { return overwritable_bytes_; }
  uint64_t other_bytes() const { return bytes_.size() - start_ - overwritable_bytes_; }

 private:
  static void deliver(const Entry& entry, ByteReader& rest, const Taker& take) {
    const Bytes encoded = rest.bytes(entry.size);
    ByteReader reader(encoded);
    perfdata::Record record = perfdata::take_record(reader).value_or(perfdata::Record());
    record.time = entry.time;
    record.event = entry.event;
    if (entry.joined_size > 0) record.body = rest.bytes(entry.joined_size);
    take(record, encoded);
  }

  std::deque<Entry> entries_;
  ByteBuffer bytes_;
  size_t start_ = 0;
  uint64_t overwritable_bytes_ = 0;
};

}  // namespace kvmprof::record
