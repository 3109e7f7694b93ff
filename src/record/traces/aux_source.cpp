#include "traces/aux_source.h"

#include <csignal>

#include "kvmprof/record/record_counters.h"

namespace kvmprof::record {
namespace {

void write_words(perfdata::Writer& writer, perfdata::RecordType type,
                 const std::vector<uint64_t>& words) {
  ByteBuffer encoded;
  perfdata::encode_record({.type = type, .body = std::as_bytes(std::span(words))}, encoded);
  writer.write(encoded);
}

}  // namespace

AuxSource::AuxSource(events::EventSet& events, perfdata::Writer& writer, Diagnostics& diagnostics)
    : events_(events),
      plan_(*events.plan().aux),
      buffers_(events.aux_buffers().all()),
      writer_(writer),
      diagnostics_(diagnostics) {
  if (plan_.kept == events::AuxPlan::Kept::Snapshots) snapshot_requests_.emplace(SIGUSR2);
  const perfdata::TscConversion clock =
      buffers_.empty() ? perfdata::TscConversion() : buffers_.front().tsc_conversion();
  describe_clock(clock);
  describe_samplers();
  writer_.describe_trace(perfdata::AuxTraces::kIntelPt, events::describe_aux(events.plan(), clock));
}

// The last word says that the zero is valid. The two before it are for short counters.
void AuxSource::describe_clock(const perfdata::TscConversion& clock) {
  if (clock.multiplier == 0) return diagnostics_.count(kTraceClockUnknown);
  write_words(writer_, perfdata::RecordType::TimeConv,
              {clock.shift, clock.multiplier, clock.zero, 0, 0, 1});
}

void AuxSource::describe_samplers() {
  for (uint64_t index = 0; const events::AuxBuffer& buffer : buffers_) {
    for (const uint64_t id : buffer.sampler_ids()) {
      write_words(
          writer_, perfdata::RecordType::IdIndex,
          {1, id, index, static_cast<uint64_t>(buffer.cpu()), static_cast<uint64_t>(buffer.tid())});
    }
    ++index;
  }
}

void AuxSource::list_descriptors(const std::function<void(int)>& visit) const {
  visit(events_.aux_buffers().fd());
  if (snapshot_requests_) visit(snapshot_requests_->fd());
}

void AuxSource::drain(events::DrainedRecords& batch) {
  events_.aux_buffers().forget_wakeups();
  if (snapshot_requests_ && snapshot_requests_->take_stop_request()) take_snapshot();
  batch.samples.clear();
  for (events::AuxBuffer& buffer : buffers_) {
    const size_t start = batch.samples.size();
    buffer.take_records(batch.samples);
    const bool was_full = count_gaps(Bytes(batch.samples).subspan(start));
    if (plan_.kept != events::AuxPlan::Kept::Whole) continue;
    const events::AuxRuns trace = buffer.unread();
    write(buffer, trace);
    buffer.release(trace);
    // The kernel switches off an event whose buffer is full, and its record of that may be lost.
    if ((was_full || trace.size() > 0) && is_tracing()) buffer.set_tracing(true);
  }
  events_.translate_ids(batch.samples);
}

bool AuxSource::count_gaps(Bytes records) {
  const uint64_t before = truncations_;
  for (ByteReader reader(records); const auto record = perfdata::take_record(reader);) {
    if (record->type != perfdata::RecordType::Aux) continue;
    const uint64_t flags = ByteReader(record->body).at(2 * sizeof(uint64_t)).u64();
    if ((flags & PERF_AUX_FLAG_TRUNCATED) != 0) ++truncations_;
    if ((flags & PERF_AUX_FLAG_PARTIAL) != 0) ++interruptions_;
  }
  return truncations_ > before;
}

// A trace has only the low 56 bits of the TSC, and a decoder takes the rest from the piece.
void AuxSource::write(const events::AuxBuffer& buffer, const events::AuxRuns& trace) {
  if (trace.size() == 0) return;
  writer_.write_trace({.offset = trace.offset,
                       .read_at_tsc = __builtin_ia32_rdtsc(),
                       .buffer = static_cast<uint32_t>(&buffer - buffers_.data()),
                       .tid = buffer.tid(),
                       .cpu = buffer.cpu()},
                      trace.runs);
}

// Only when it is switched off does the CPU tell how far it has written.
void AuxSource::take_snapshot() {
  if (plan_.kept != events::AuxPlan::Kept::Snapshots) return;
  for (const events::AuxBuffer& buffer : buffers_) buffer.set_tracing(false);
  for (events::AuxBuffer& buffer : buffers_) {
    write(buffer, buffer.take_last(plan_.snapshots.size));
    if (is_tracing()) buffer.set_tracing(true);
  }
  has_snapshot_ = true;
}

void AuxSource::stop() {
  has_stopped_ = true;
  if (plan_.snapshots.at_exit) take_snapshot();
}

void AuxSource::note_gaps() const {
  if (truncations_ > 0) diagnostics_.count(kTraceTruncated, truncations_);
  if (interruptions_ > 0) diagnostics_.count(kTraceInterrupted, interruptions_);
  if (snapshot_requests_ && !has_snapshot_) diagnostics_.count(kNoSnapshotTaken);
}

}  // namespace kvmprof::record
