#include "kvmprof/perfdata/read/counter_gains.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <variant>

namespace kvmprof::perfdata {
namespace {

constexpr size_t kMaxKeptCounts = size_t{1} << 20;
constexpr size_t kMaxEndedThreads = size_t{1} << 14;

}  // namespace

bool reads_counters(std::span<const Event> events) {
  return std::ranges::any_of(
      events, [](const Event& event) { return event.attr.samples(PERF_SAMPLE_READ); });
}

bool counts_by_thread(const Attr& attr) {
  return attr.has(AttrFlag::Inherit) && attr.samples(PERF_SAMPLE_READ) &&
         attr.samples(PERF_SAMPLE_TID);
}

CounterGains::CounterGains(std::span<const Event> events)
    : has_thread_counts_(std::ranges::any_of(events, counts_by_thread, &Event::attr)) {}

void CounterGains::learn_ids(ByteReader id_index) {
  if (!has_thread_counts_) return;
  for (uint64_t left = id_index.u64(); left > 0; --left) {
    const uint64_t id = id_index.u64();
    id_index.skip(2 * sizeof(uint64_t));  // its ring and its CPU
    const auto tid = static_cast<int32_t>(id_index.u64());
    if (!id_index.ok() || whole_cpu_ids_.size() == kMaxKeptCounts) return;
    if (tid == -1) whole_cpu_ids_.insert(id);
  }
}

void CounterGains::apply(const Sideband& sideband) {
  const auto* const task = std::get_if<TaskRecord>(&sideband.what);
  if (has_thread_counts_ && task && !task->already_running)
    end_thread({task->pid, task->tid}, sideband.id.time, task->exit);
}

// A fork ends the tid's last owner, whose exit may have been lost.
void CounterGains::end_thread(ThreadKey key, uint64_t time, bool is_exit) {
  const auto running = running_.find(key);
  const bool runs = running != running_.end();
  const auto is_later = [&](const auto& count) { return count.second.time > time; };
  if (runs ? std::ranges::any_of(running->second, is_later) : !is_exit && !ended_.contains(key))
    return;

  if (!ended_.contains(key)) ended_in_order_.push_back(key);
  EndedThread& ended = ended_[key];
  ended.tid_is_vacant = is_exit;
  if (runs || is_exit) ended.time = time;
  if (runs) {
    clear(ended.counts);
    ended.counts = std::move(running_.extract(running).mapped());
  }
  while (ended_in_order_.size() > (kept_ > kMaxKeptCounts / 2 ? 0 : kMaxEndedThreads)) {
    clear(ended_.extract(ended_in_order_.front()).mapped().counts);
    ended_in_order_.pop_front();
  }
}

CounterGains::Counts& CounterGains::counts_of_thread(const Sample& sample) {
  const ThreadKey key{sample.pid, sample.tid};
  const auto ended = ended_.find(key);
  if (ended != ended_.end()) {
    if (sample.time != 0 && sample.time <= ended->second.time) return ended->second.counts;
    // A thread that calls exec outlives all others, and takes the tid of the first.
    if (sample.pid == sample.tid && std::exchange(ended->second.tid_is_vacant, false)) {
      const auto heir = running_.lower_bound({sample.pid, INT32_MIN});
      if (heir != running_.end() && heir->first.first == sample.pid && !running_.contains(key))
        running_[key] = std::move(running_.extract(heir).mapped());
    }
  }
  return running_[key];
}

std::span<const CounterGain> CounterGains::take(const Sample& sample, const Attr& attr) {
  values_.clear();
  gains_.clear();
  for (CounterCursor cursor(sample, attr); const auto counter = cursor.next();) {
    values_.push_back(*counter);
  }
  if (values_.empty()) return {};

  const bool by_thread = counts_by_thread(attr) && !whole_cpu_ids_.contains(values_.front().id);
  Counts& counts = by_thread ? counts_of_thread(sample) : shared_;
  const auto has_fallen = [&](const CounterValue& counter) {
    const auto last = counts.find(counter.id);
    return last != counts.end() && counter.value < last->second.value &&
           sample.time >= last->second.time;
  };
  // Nothing resets one thread's counters, so another thread has its tid by now.
  bool is_break = by_thread && std::ranges::any_of(values_, has_fallen);
  if (is_break) clear(counts);
  for (const CounterValue& counter : values_) {
    gains_.push_back({counter.id, advance(counts, counter, sample.time, is_break)});
  }
  if (is_break) ++breaks_;
  if (by_thread && counts.empty()) {
    const auto entry = running_.find({sample.pid, sample.tid});
    if (entry != running_.end() && entry->second.empty()) running_.erase(entry);
  }
  return gains_;
}

uint64_t CounterGains::advance(Counts& counts, CounterValue counter, uint64_t time,
                               bool& is_break) {
  if (!counts.contains(counter.id)) {
    if (kept_ == kMaxKeptCounts) {
      is_break = true;
      return 0;
    }
    ++kept_;
  }
  Count& last = counts[counter.id];
  // What a late sample gained was part of the one that overtook it.
  if (time < last.time && counter.value <= last.value) return 0;
  const uint64_t before = std::exchange(last, {counter.value, time}).value;
  is_break |= counter.value < before;
  return counter.value - std::min(before, counter.value);
}

void CounterGains::clear(Counts& counts) {
  kept_ -= counts.size();
  counts = Counts();
}

}  // namespace kvmprof::perfdata
