#include "collect/record_sink.h"

#include "kvmprof/base/os/clock_time.h"

namespace kvmprof::record {
namespace {

// A thread that sleeps in the kernel gives its user half only when it wakes up. With a flush
// on either side, this wait keeps what SIGKILL loses below a second.
constexpr uint64_t kPatienceMs = 500;

uint64_t now_ms() { return clock_time(CLOCK_MONOTONIC) / 1'000'000; }

}  // namespace

RecordSink::RecordSink(Destination& destination, std::span<const perfdata::Event> events,
                       bool defers_stacks)
    : destination_(destination),
      events_(events.begin(), events.end()),
      index_(events),
      now_(now_ms()) {
  if (defers_stacks)
    deferred_.emplace(events, std::endian::native, perfdata::DeferredStacks::Overflow::GiveUp);
}

void RecordSink::write(Bytes encoded, uint64_t time) {
  newest_ = std::max(newest_, time);
  if (!deferred_) return destination_.write(encoded);
  ByteReader reader(encoded);
  while (std::optional<perfdata::Record> record = perfdata::take_record(reader)) {
    if (perfdata::is_from_kernel(record->type)) index_.locate(*record);
    deferred_->push(*record, now_);
  }
}

void RecordSink::write(const perfdata::Record& record) {
  scratch_.clear();
  perfdata::encode_record(record, scratch_);
  write(scratch_, record.time);
}

void RecordSink::write(const perfdata::Sample& sample, const perfdata::Attr& attr) {
  scratch_.clear();
  perfdata::encode_sample(sample, attr, scratch_);
  write(scratch_, sample.time);
}

void RecordSink::write(const decltype(perfdata::Sideband::what)& what, uint64_t time,
                       size_t event) {
  scratch_.clear();
  encode_synthesized(what, time, events_[event], scratch_);
  write(scratch_, time);
}

void RecordSink::write_extension(const perfdata::Extension& extension, uint64_t time) {
  scratch_.clear();
  perfdata::encode_extension(extension, time, scratch_);
  write(scratch_, time);
}

void RecordSink::finish_round() {
  passed_by_readers_ = std::exchange(newest_of_last_round_, newest_);
  // As a record, the end of a round waits in line behind samples that lack their user halves.
  write(perfdata::Record{.type = perfdata::RecordType::FinishedRound});
  release_ready();
}

void RecordSink::release_ready() {
  now_ = now_ms();
  release(now_ - std::min(now_, kPatienceMs));
}

void RecordSink::release(uint64_t overdue) {
  while (deferred_ && deferred_->pop(released_, overdue)) {
    scratch_.clear();
    for (const perfdata::Record& record : released_.records)
      perfdata::encode_record(record, scratch_);
    destination_.write(scratch_);
  }
}

}  // namespace kvmprof::record
