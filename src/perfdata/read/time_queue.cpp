#include "read/time_queue.h"

#include <functional>
#include <utility>

#include "kvmprof/perfdata/read/verbatim.h"

namespace kvmprof::perfdata {
namespace {

constexpr size_t kBatchRecords = 2048;  // for many more, malloc would map fresh pages each time
constexpr size_t kBatchBytes = size_t{1} << 20;

void hold(RecordBatch& batch, const ChunkRef& chunk) {
  const auto is_chunk = [&](const auto& held) { return held.get() == chunk.get(); };
  if (std::none_of(batch.chunks.rbegin(), batch.chunks.rend(), is_chunk)) {
    batch.chunks.push_back(chunk);
  }
}

}  // namespace

void TimeQueue::start_run(const Record& first, const ChunkRef& chunk, uint32_t start) {
  close_run();
  growing_ = {key_of(first), serial_++, chunk, first, start};
}

// False at the end of the run.
bool TimeQueue::advance(Run& run, const EventIndex& index) {
  const size_t next = run.start + run.first.body.size();
  if (next == run.end) return false;
  ByteReader rest(run.chunk->bytes().subspan(next, run.end - next), index.order());
  std::optional<Record> record = take_record(rest);
  if (!record || !index.locate(*record)) {
    has_missed_ = true;
    return false;
  }
  run.first = {record->type, record->misc, record->event, record->time, record->body};
  run.time = key_of(*record);
  run.start = static_cast<uint32_t>(next + kRecordHeaderSize);
  return true;
}

void TimeQueue::close_run() {
  if (!growing_.chunk) return;
  runs_.push_back(std::exchange(growing_, {}));
  std::push_heap(runs_.begin(), runs_.end(), std::greater{});
}

// The standard library can only pop and push again, which costs twice as much.
void TimeQueue::sink_first_run() {
  for (size_t parent = 0, child = 1; child < runs_.size(); child = (2 * parent) + 1) {
    if (child + 1 < runs_.size() && runs_[child] > runs_[child + 1]) ++child;
    if (runs_[child] > runs_[parent]) return;
    std::swap(runs_[parent], runs_[child]);
    parent = child;
  }
}

// Flattened, a record stays in registers from its bytes to its run.
[[gnu::flatten]] bool TimeQueue::pop(uint64_t limit, const EventIndex& index, RecordBatch& batch) {
  close_run();
  batch.records.reserve(kBatchRecords);
  while (!runs_.empty() && runs_.front().time <= limit) {
    if (batch.records.size() >= kBatchRecords || batch.bytes >= kBatchBytes) return true;
    Run& run = runs_.front();
    const bool is_there = run.chunk->pin();
    has_missed_ |= !is_there;
    if (is_there) hand_over(run, batch);
    if (is_there && advance(run, index)) {
      sink_first_run();
    } else {
      std::pop_heap(runs_.begin(), runs_.end(), std::greater{});
      runs_.pop_back();
    }
  }
  return false;
}

void TimeQueue::hand_over(const Run& run, RecordBatch& batch) {
  hold(batch, run.chunk);
  const Record& first = run.first;
  batch.records.emplace_back() = {first.type, first.misc, first.event, first.time,
                                  run.chunk->bytes().subspan(run.start, first.body.size())};
  batch.bytes += first.body.size();
  if (run.time >= last_popped_) {
    last_popped_ = run.time;
  } else if (run.time != 0 && first.type != kVerbatimType) {
    ++late_records_;
  }
}

}  // namespace kvmprof::perfdata
