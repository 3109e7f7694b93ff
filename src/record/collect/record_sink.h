#pragma once

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/format/event_index.h"
#include "kvmprof/perfdata/read/deferred_stacks.h"

#include "destinations/destination.h"

namespace kvmprof::record {

// Encodes all records for the destination: the sources', and the synthesized ones. Deferred stacks,
// which perf 6.1 cannot read, are joined on the way.
class RecordSink {
 public:
  RecordSink(Destination& destination, std::span<const perfdata::Event> events, bool defers_stacks);

  void write(Bytes encoded, uint64_t time);
  void write(const perfdata::Record& record);
  void write(const perfdata::Sample& sample, const perfdata::Attr& attr);
  // Without a time, either takes effect ahead of all that follows it in the file.
  void write(const decltype(perfdata::Sideband::what)& what, uint64_t time = 0, size_t event = 0);
  void write_extension(const perfdata::Extension& extension, uint64_t time = 0);

  // The time to give a record that must follow what happened at `time` and precede later samples.
  // The time is zero once a reader has passed `time`, since the record would be too late.
  uint64_t date_after(uint64_t time) const { return time > passed_by_readers_ ? time : 0; }
  // The earliest time that a record may still have.
  uint64_t earliest_date() const { return passed_by_readers_ + 1; }
  uint64_t newest_time() const { return newest_; }

  void finish_round();
  // Each hands on what waited for user halves: what need wait no longer, or all of it.
  void release_ready();
  void release_all() { release(perfdata::DeferredStacks::kTheEnd); }
  uint64_t incomplete_stacks() const { return deferred_ ? deferred_->incomplete() : 0; }

 private:
  void release(uint64_t overdue);

  Destination& destination_;
  std::vector<perfdata::Event> events_;
  perfdata::EventIndex index_;
  ByteBuffer scratch_;
  uint64_t newest_ = 0;
  uint64_t newest_of_last_round_ = 0;
  uint64_t passed_by_readers_ = 0;
  std::optional<perfdata::DeferredStacks> deferred_;
  perfdata::RecordBatch released_;
  uint64_t now_ = 0;  // as of the last release
};

}  // namespace kvmprof::record
