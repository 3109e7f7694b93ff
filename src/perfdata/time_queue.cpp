#include "time_queue.h"

#include <functional>
#include <utility>

namespace kvmprof {
namespace {

constexpr size_t kBatchRecords = 4096;
constexpr size_t kBatchBytes = size_t{1} << 20;

void hold(RecordBatch& batch, const ChunkRef& chunk) {
  const auto is_chunk = [&](const auto& held) { return held.get() == chunk.get(); };
  if (std::none_of(batch.chunks.rbegin(), batch.chunks.rend(), is_chunk)) {
    batch.chunks.push_back(chunk);
  }
}

}  // namespace

void TimeQueue::start_run(const ChunkRef& chunk, uint64_t time) {
  close_run();
  const auto position = static_cast<uint32_t>(chunk->records.size());
  growing_ = {.time = time, .serial = serial_++, .chunk = chunk, .next = position, .end = position};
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

bool TimeQueue::pop(uint64_t limit, RecordBatch& batch) {
  close_run();
  while (!runs_.empty() && runs_.front().time <= limit) {
    if (batch.records.size() >= kBatchRecords || batch.bytes >= kBatchBytes) return true;
    Run& run = runs_.front();
    const std::vector<Record>& records = run.chunk->records;
    hold(batch, run.chunk);
    batch.records.push_back(records[run.next]);
    batch.bytes += records[run.next].body.size();
    --size_;
    if (run.time >= last_popped_) {
      last_popped_ = run.time;
    } else if (run.time != 0) {
      ++late_records_;
    }

    if (++run.next < run.end) {
      run.time = key_of(records[run.next]);
      sink_first_run();
    } else {
      std::pop_heap(runs_.begin(), runs_.end(), std::greater{});
      runs_.pop_back();
    }
  }
  return false;
}

}  // namespace kvmprof
