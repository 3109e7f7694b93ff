#include "record_sink.h"

#include <algorithm>
#include <chrono>

namespace kvmprof::record {
namespace {

// A thread that sleeps in the kernel gives its user half only when it wakes up. With a flush
// on either side, this wait keeps what SIGKILL loses below a second.
constexpr uint64_t kPatienceMs = 500;

uint64_t now_ms() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return static_cast<uint64_t>(now / std::chrono::milliseconds(1));
}

}  // namespace

RecordSink::RecordSink(RotatingWriter& files, std::span<const perfdata::Event> events,
                       bool defers_stacks)
    : files_(files),
      attr_(events.front().attr),
      id_(events.front().ids.front()),
      index_(events),
      now_(now_ms()) {
  if (defers_stacks)
    deferred_.emplace(events, std::endian::native, perfdata::DeferredStacks::Overflow::GiveUp);
}

void RecordSink::write(Bytes records) {
  if (!deferred_) {
    files_.write(records);
    return;
  }
  ByteReader reader(records);
  while (std::optional<perfdata::Record> record = perfdata::take_record(reader)) {
    if (perfdata::is_from_kernel(record->type)) index_.locate(*record);
    deferred_->push(*record, now_);
  }
}

void RecordSink::write(const perfdata::Sample& sample, const perfdata::Attr& attr) {
  scratch_.clear();
  perfdata::encode_sample(sample, attr, scratch_);
  write(scratch_);
}

void RecordSink::write(const decltype(perfdata::Sideband::what)& what, perfdata::SampleId origin) {
  origin.id = id_;
  scratch_.clear();
  perfdata::encode_sideband({.id = origin, .what = what}, attr_, scratch_);
  write(scratch_);
}

void RecordSink::write_extension(const perfdata::Extension& extension, uint64_t time) {
  scratch_.clear();
  perfdata::encode_extension(extension, time, scratch_);
  write(scratch_);
}

void RecordSink::finish_round() {
  if (!deferred_) {
    files_.finish_round();
    return;
  }
  // It keeps its place among the records, and so its promise.
  deferred_->push({.type = perfdata::RecordType::FinishedRound}, now_);
  release_ready();
}

void RecordSink::release_ready() {
  now_ = now_ms();
  release(now_ - std::min(now_, kPatienceMs));
}

void RecordSink::release_all() { release(perfdata::DeferredStacks::kTheEnd); }

void RecordSink::release(uint64_t overdue) {
  while (deferred_ && deferred_->pop(released_, overdue)) {
    scratch_.clear();
    for (const perfdata::Record& record : released_.records)
      perfdata::encode_record(record, scratch_);
    files_.write(scratch_);
  }
}

}  // namespace kvmprof::record
