#include "collect/collector.h"

#include <numeric>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/perfdata/format/clock_event.h"

namespace kvmprof::record {
namespace {

using perfdata::Record;
using perfdata::RecordType;

// Only hardware counters heed exclude_host and exclude_guest. For the clocks, we do.
bool is_excluded(const perfdata::Attr& attr, perfdata::CpuMode mode) {
  return is_clock_event(attr) && !attr.samples(PERF_SAMPLE_READ) &&
         attr.has(perfdata::is_guest(mode) ? perfdata::AttrFlag::ExcludeGuest
                                           : perfdata::AttrFlag::ExcludeHost);
}

std::optional<ProcessChange> process_change_of(const perfdata::Sideband& sideband) {
  using enum ProcessChange::Kind;
  const auto* const comm = std::get_if<perfdata::CommRecord>(&sideband.what);
  if (comm && comm->exec) return ProcessChange{Exec, comm->pid, 0, sideband.id.time};
  const auto* const task = std::get_if<perfdata::TaskRecord>(&sideband.what);
  if (!task || task->pid != task->tid) return std::nullopt;
  return ProcessChange{task->exit ? MainThreadExit : Start, task->pid, task->parent_pid,
                       sideband.id.time};
}

}  // namespace

void Collector::list_descriptors(const std::function<void(int)>& visit) const {
  for (const Inlet& inlet : inlets_) inlet.source->list_descriptors(visit);
}

void Collector::announce(Moment moment) const {
  for (RecordObserver* const observer : observers_) observer->on_moment(moment);
}

void Collector::collect() {
  drain_sources();
  for (Inlet& inlet : inlets_) {
    for (const events::DrainedRecords& held : std::exchange(inlet.held, {})) {
      pass_on_samples(inlet, held);
    }
    pass_on_samples(inlet, inlet.batch);
  }
  for (RecordObserver* const observer : observers_) observer->on_collected();
}

void Collector::collect_sideband() {
  drain_sources();
  for (Inlet& inlet : inlets_) {
    if (!inlet.batch.samples.empty()) inlet.held.push_back(std::exchange(inlet.batch, {}));
  }
}

void Collector::drain_sources() {
  // Drained last and passed on first, the process records cover the samples of every source.
  for (size_t i = inlets_.size(); i-- > 0;) inlets_[i].source->drain(inlets_[i].batch);
  for (const Inlet& inlet : inlets_) {
    round_has_records_ |= !inlet.batch.sideband.empty() || !inlet.batch.samples.empty();
    pass_on_sideband(inlet.batch.sideband);
  }
}

// The end of a round lets a reader go on up to the end of the one before, so all that the sources
// have to say of that time must have been written.
void Collector::try_end_round(bool even_if_empty) {
  const auto lags = [&](const Inlet& inlet) {
    return inlet.source->settled_until() < last_round_end_;
  };
  if (!(round_has_records_ || even_if_empty) || std::ranges::any_of(inlets_, lags)) return;
  last_round_end_ = clock_time(events_.front().attr.clock_id);
  round_has_records_ = false;
  sink_.finish_round();
}

void Collector::pass_on_sideband(Bytes records) {
  in_time_order_.clear();
  for (ByteReader reader(records); const auto record = perfdata::take_record(reader);) {
    index_.locate(in_time_order_.emplace_back(*record));
  }
  std::ranges::stable_sort(in_time_order_, {}, &Record::time);
  for (const Record& record : in_time_order_) counts_.lost_sideband += pass_on(record);
}

void Collector::pass_on_samples(Inlet& inlet, const events::DrainedRecords& batch) {
  const Bytes records = batch.samples;
  size_t start = 0;
  for (const auto& [cpu, end, until] : batch.overflows) {
    const uint64_t since = pass_on_ring(inlet, records.subspan(start, end - start));
    for (RecordObserver* const observer : observers_) observer->on_overflow(cpu, since, until);
    start = end;
  }
  pass_on_ring(inlet, records.subspan(start));
  // A thread may have moved, so that its samples are in a later ring than their user half.
  for (const Record& half : user_halves_) sink_.write(half);
  user_halves_.clear();
}

// Returns the time of the last record.
uint64_t Collector::pass_on_ring(Inlet& inlet, Bytes records) {
  uint64_t time = 0;
  ByteReader reader(records);
  for (size_t start = 0; auto record = perfdata::take_record(reader); start = reader.position()) {
    if (perfdata::is_from_kernel(record->type)) index_.locate(*record);
    time = record->time;
    if (record->type == RecordType::Sample) {
      pass_on_sample(inlet, *record, records.subspan(start, reader.position() - start));
    } else if (record->type == RecordType::CallchainDeferred) {
      user_halves_.push_back(*record);
    } else if (const uint64_t lost = pass_on(*record); lost > 0) {
      counts_.lost_samples += lost;
      if (record->type == RecordType::Lost) write_lost_samples(inlet, lost, time);
    }
  }
  return time;
}

// Returns how many lost records this one tells of.
uint64_t Collector::pass_on(const Record& record) {
  if (record.type == RecordType::Throttle) ++counts_.throttles;
  const auto sideband =
      perfdata::is_sideband(record.type)
          ? perfdata::decode_sideband(record, events_[record.event].attr, std::endian::native)
          : std::nullopt;
  const auto admits = [&](const Inlet& inlet) { return inlet.source->admits_sideband(*sideband); };
  if (sideband && !std::ranges::all_of(inlets_, admits)) return 0;
  if (sideband) show_to_observers(*sideband);
  sink_.write(record);
  const auto* const loss = sideband ? std::get_if<perfdata::LostRecord>(&sideband->what) : nullptr;
  return loss ? loss->count : 0;
}

void Collector::show_to_observers(const perfdata::Sideband& sideband) const {
  const auto* const map = std::get_if<perfdata::MmapRecord>(&sideband.what);
  const auto* const cgroup = std::get_if<perfdata::CgroupRecord>(&sideband.what);
  const auto* const task = std::get_if<perfdata::TaskRecord>(&sideband.what);
  const std::optional<ProcessChange> change = process_change_of(sideband);
  for (RecordObserver* const observer : observers_) {
    if (map) observer->on_map(*map, sideband.id.time);
    if (cgroup) observer->on_cgroup(*cgroup);
    if (task) observer->on_task(*task);
    if (change) observer->on_process(*change);
  }
}

void Collector::pass_on_sample(const Inlet& inlet, const Record& record, Bytes encoded) {
  const perfdata::Attr& attr = events_[record.event].attr;
  perfdata::Sample sample;
  perfdata::decode_sample(record, attr, std::endian::native, sample);
  for (const Inlet& asked : inlets_) {
    if (!asked.source->admits(record.event, sample, &asked == &inlet)) return;
  }
  if (is_excluded(attr, sample.mode)) return;
  for (RecordObserver* const observer : observers_) {
    if (!observer->on_sample(record.event, sample)) return;
  }

  ++(perfdata::is_guest(sample.mode) ? counts_.guest_samples : counts_.host_samples);
  extend(counts_.sample_times, sample.time);
  if (attr.samples(PERF_SAMPLE_STACK_USER)) {
    // Written anew, a sample loses the part of its stack copy that the kernel did not fill.
    sink_.write(sample, attr);
  } else {
    sink_.write(encoded, sample.time);
  }
}

// A report's "Total Lost Samples" adds up LOST_SAMPLES records. perf writes them at the end; dated
// like the LOST record, they are also in the right file of a series, and in one that was killed.
// A LOST record is about a whole ring, so the source's counts say whose samples were lost.
void Collector::write_lost_samples(Inlet& inlet, uint64_t count, uint64_t time) {
  inlet.lost_samples += count;
  std::vector<uint64_t> lost;
  if (events_.size() > 1) lost = inlet.source->lost().samples;
  lost.resize(events_.size());
  for (size_t event = lost.size(); event-- > 0;) {
    uint64_t& charged = inlet.charged[event];
    const uint64_t part = event == 0 ? count : std::min(count, lost[event] - charged);
    if (part == 0) continue;
    charged += part;
    count -= part;
    sink_.write(perfdata::LostRecord{.only_samples = true, .count = part}, time, event);
  }
}

void Collector::write_lost_exit(perfdata::TaskRecord exit) {
  exit.time = sink_.newest_time();
  show_to_observers({.id = {.time = exit.time}, .what = exit});
  sink_.write(exit, exit.time);
}

void Collector::write_untold_losses() {
  const uint64_t time = sink_.newest_time();
  const uint64_t told = counts_.lost_samples + counts_.lost_sideband;
  for (Inlet& inlet : inlets_) {
    const events::LostCounts lost = inlet.source->lost();
    const uint64_t samples = std::reduce(lost.samples.begin(), lost.samples.end());
    const uint64_t untold = samples - std::min(samples, inlet.lost_samples);
    counts_.lost_sideband = std::max(counts_.lost_sideband, lost.sideband);
    if (inlet.source->has_overflowed()) {
      counts_.lost_samples += untold;
      write_lost_samples(inlet, untold, time);
    } else {
      counts_.missed += untold;
    }
  }
  if (const uint64_t untold = counts_.lost_samples + counts_.lost_sideband - told; untold > 0) {
    sink_.write(perfdata::LostRecord{.id = events_.front().ids.front(), .count = untold}, time);
  }
}

}  // namespace kvmprof::record
