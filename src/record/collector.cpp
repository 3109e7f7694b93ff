#include "collector.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/perfdata/format/clock_event.h"

namespace kvmprof::record {
namespace {

// Only hardware counters heed exclude_host and exclude_guest. For the clocks, we do.
bool is_excluded(const perfdata::Attr& attr, perfdata::CpuMode mode) {
  return is_clock_event(attr) && !attr.samples(PERF_SAMPLE_READ) &&
         attr.has(perfdata::is_guest(mode) ? perfdata::AttrFlag::ExcludeGuest
                                           : perfdata::AttrFlag::ExcludeHost);
}

}  // namespace

Collector::Collector(events::EventSet& events, RecordSink& sink, HostSynthesizer& host,
                     GuestSynthesizer& guests, WatchedVms& vms, bool follows_vcpus)
    : events_(events),
      sink_(sink),
      host_(host),
      guests_(guests),
      vms_(vms),
      follows_vcpus_(follows_vcpus),
      file_events_(events.file_events()),
      index_(file_events_) {}

void Collector::leave_out_other_wakeups(const perfdata::Metadata& metadata) {
  woken_ =
      perfdata::TracepointFormats(metadata.tracing_data).field(file_events_.back().attr, "pid");
}

bool Collector::collect() {
  // Code is mapped before it runs. So with the samples marked first, all of their maps are in.
  events::RingsByCpu& rings = events_.rings().samples;
  for (auto& [cpu, ring] : rings) ring.mark();
  vms_.receive(traced_samples_);
  bool any = collect_sideband() || !traced_samples_.empty();
  pass_on_traced_samples();
  for (auto& [cpu, ring] : rings) any |= collect_samples(cpu, ring);
  // A thread may have moved, so that its samples are in a later ring than their user half.
  sink_.write(user_halves_);
  user_halves_.clear();
  return any;
}

bool Collector::collect_sideband() {
  buffer_.clear();
  for (auto& [cpu, ring] : events_.rings().sideband) {
    ring.mark();
    ring.take_marked(buffer_);
  }
  in_time_order_.clear();
  for (size_t start = 0; start < buffer_.size(); start += in_time_order_.back().whole.size()) {
    index_.locate(in_time_order_.emplace_back(take_from_buffer(start)).record);
  }
  std::ranges::stable_sort(in_time_order_, {}, [](const Taken& next) { return next.record.time; });
  for (const Taken& taken : in_time_order_) pass_on(taken, tally_.lost.sideband);
  return !buffer_.empty();
}

bool Collector::collect_samples(int cpu, events::Ring& ring) {
  bool any = false;
  uint64_t last_time = 0;
  for (Bytes whole; !(whole = ring.next_marked()).empty(); any = true) {
    Taken taken = take_from_ring(whole);
    if (taken.record.type == perfdata::RecordType::Sample) {
      const perfdata::Sample sample = decode(taken.record);
      last_time = sample.time;
      if (taken.record.event != 0 || vms_.admit_untraced(sample)) pass_on_sample(taken, sample);
      continue;
    }
    index_.locate(taken.record);
    last_time = taken.record.time;
    if (taken.record.type == perfdata::RecordType::CallchainDeferred) {
      ByteWriter(user_halves_).bytes(taken.whole);
    } else {
      pass_on(taken, tally_.lost.samples);
    }
  }
  if (follows_vcpus_ && ring.was_full()) tell_of_full_ring(cpu, last_time);
  return any;
}

void Collector::tell_of_full_ring(int cpu, uint64_t since) {
  const uint64_t now = clock_time(file_events_.front().attr.clock_id);
  sink_.write_extension(perfdata::FullRing{.cpu = cpu, .until = now}, since);
}

bool Collector::records_have_ids() const {
  return file_events_.front().attr.samples(PERF_SAMPLE_IDENTIFIER);
}

// The ring may not be written to, so a record with an id is copied.
Collector::Taken Collector::take_from_ring(Bytes whole) {
  ByteReader reader(whole);
  const perfdata::Record record = perfdata::take_record(reader).value();
  if (!records_have_ids() && record.type != perfdata::RecordType::Lost) {
    return {.record = record, .whole = whole};
  }
  buffer_.assign(whole.begin(), whole.end());
  return take_from_buffer(0);
}

Collector::Taken Collector::take_from_buffer(size_t start) {
  ByteReader reader(Bytes(buffer_).subspan(start));
  perfdata::Record record = perfdata::take_record(reader).value();
  const size_t body = start + perfdata::kRecordHeaderSize;
  const size_t end = body + record.body.size();
  if (records_have_ids()) {
    record.event =
        translate_id(record.type == perfdata::RecordType::Sample ? body : end - sizeof(uint64_t));
  }
  if (record.type == perfdata::RecordType::Lost) translate_id(body);
  return {.record = record, .whole = Bytes(buffer_).subspan(start, end - start)};
}

// Returns the event that the id belongs to.
uint16_t Collector::translate_id(size_t position) {
  const events::EventSet::Owner* const owner =
      events_.owner_of(ByteReader(buffer_).at(position).u64());
  if (!owner) return 0;
  ByteWriter(buffer_).patch(position, owner->file_id);
  return owner->event;
}

void Collector::pass_on(const Taken& taken, uint64_t& lost) {
  const perfdata::Record& record = taken.record;
  if (record.type == perfdata::RecordType::Throttle) ++tally_.throttles;
  if (perfdata::is_sideband(record.type)) {
    const perfdata::Attr& attr = file_events_[record.event].attr;
    if (const auto sideband = perfdata::decode_sideband(record, attr, std::endian::native)) {
      if (const auto* loss = std::get_if<perfdata::LostRecord>(&sideband->what))
        lost += loss->count;
      if (const auto* task = std::get_if<perfdata::TaskRecord>(&sideband->what)) observe(*task);
      host_.observe(*sideband);
      guests_.observe(*sideband);
    }
  }
  sink_.write(taken.whole);
}

void Collector::observe(const perfdata::TaskRecord& task) {
  if (task.pid != task.tid) return;
  if (task.exit) {
    children_.erase(task.pid);
  } else {
    children_.insert(task.pid);
  }
}

// They bear the first event's id already. Among them are the guests' tasks and maps.
void Collector::pass_on_traced_samples() {
  ByteReader reader(traced_samples_);
  for (size_t start = 0;
       const std::optional<perfdata::Record> record = perfdata::take_record(reader);
       start = reader.position()) {
    const Bytes whole = Bytes(traced_samples_).subspan(start, reader.position() - start);
    if (record->type != perfdata::RecordType::Sample) {
      sink_.write(whole);
    } else if (const perfdata::Sample sample = decode(*record); vms_.admit_traced(sample)) {
      pass_on_sample({.record = *record, .whole = whole}, sample);
    }
  }
}

perfdata::Sample Collector::decode(const perfdata::Record& record) const {
  perfdata::Sample sample;
  perfdata::decode_sample(record, file_events_[record.event].attr, std::endian::native, sample);
  return sample;
}

bool Collector::wakes_another(size_t event, const perfdata::Sample& sample) const {
  return woken_ && event + 1 == file_events_.size() &&
         !guests_.has_run_a_vcpu(static_cast<int32_t>(woken_->read(sample.raw).value_or(0)));
}

void Collector::pass_on_sample(const Taken& taken, const perfdata::Sample& sample) {
  const perfdata::Attr& attr = file_events_[taken.record.event].attr;
  if (is_excluded(attr, sample.mode) || wakes_another(taken.record.event, sample)) return;

  host_.observe(sample);
  const bool enters_guest = follows_vcpus_ && taken.record.event == 0;
  if (perfdata::is_guest(sample.mode) || enters_guest) guests_.observe_guest_sample(sample);
  ++(perfdata::is_guest(sample.mode) ? tally_.guest_samples : tally_.host_samples);
  const perfdata::TimeSpan span =
      tally_.sample_times.value_or(perfdata::TimeSpan{sample.time, sample.time});
  tally_.sample_times = {std::min(span.first, sample.time), std::max(span.last, sample.time)};
  if (attr.samples(PERF_SAMPLE_STACK_USER)) {
    // Written anew, a sample loses the part of its stack copy that the kernel did not fill.
    sink_.write(sample, attr);
  } else {
    sink_.write(taken.whole);
  }
}

void Collector::add_untold_losses() {
  const events::LostCounts counted = events_.read_lost_counts();
  const events::LostCounts told = tally_.lost;
  const bool overflowed = std::ranges::any_of(
      events_.rings().samples, [](const auto& entry) { return entry.second.has_been_full(); });
  const uint64_t untold = counted.samples - std::min(counted.samples, told.samples);
  (overflowed ? tally_.lost.samples : tally_.missed) += untold;
  tally_.lost.samples += vms_.lost_samples();
  tally_.lost.sideband = std::max(counted.sideband, told.sideband);
  if (tally_.lost.total() == told.total()) return;
  const uint64_t time = tally_.sample_times ? tally_.sample_times->last : 0;
  sink_.write(perfdata::LostRecord{.id = file_events_.front().ids.front(),
                                   .count = tally_.lost.total() - told.total()},
              {.pid = 0, .tid = 0, .time = time, .cpu = 0});
}

}  // namespace kvmprof::record
